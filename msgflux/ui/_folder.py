"""A folder of tapes: the list, its overview, one tape, and feedback on it."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from starlette.datastructures import QueryParams

from msgflux.basics.internal import Json, choice
from msgflux.errors import ArgumentError
from msgflux.records.internal import DURABLE_RUN, values_of
from msgflux.store.internal import (
    TAPE_ID,
    Catalog,
    Found,
    Index,
    Query,
    conditions_of,
    facts_of_tape,
    tape_names,
)
from msgflux.ui._app import Readers, Writers, number_in
from msgflux.ui._tapes import OpenTape, Tapes, row_of
from msgflux.values import Redactor
from msgflux.values.internal import readable, tagged
from msgflux.views.internal import Summary, main_call, overview

_PAGE = 50
_OVERVIEW = 5_000  # the newest tapes that it covers, so that it costs the same in any folder
_PROBLEMS = 20
_LONGEST_ANSWER = 20_000  # characters
_FEEDBACK = {"": None, "none": False, "any": True, "good": True, "bad": True}
_WHY_GONE = (
    "A recorder deletes old tapes to keep within its max_bytes, and those with feedback last."
)
_RATINGS = {"good": 1, "bad": -1}


class FolderSite:
    def __init__(self, folder: str, redact: Redactor | None) -> None:
        self._catalog = Catalog(folder, lambda _: None, redact)  # the list tells of its problems
        self._tapes = tapes = Tapes(self._catalog.path, self._catalog.path, _WHY_GONE)
        self.readers: Readers = {
            "site": lambda _: {"kind": "folder", "path": self._catalog.path},
            "requests": self._requests,
            "overview": lambda query: overview(self._summaries(query), _OVERVIEW),
            "tape": self._tape,
            "ask": tapes.ask,
            "compare": lambda query: tapes.comparison(query.get("a", ""), query.get("b", "")),
        }
        self.writers: Writers = {"feedback": self._add_feedback}

    def _requests(self, query: QueryParams) -> object:
        before, problems = number_in(query, "before") or None, list[str]()
        found = [*itertools.islice(self._found(query, problems, before), _PAGE + 1)]
        rows = [row_of(one.name, one.summary) | self._feedback(one.summary) for one in found]
        return {
            "rows": rows[:_PAGE],
            "older": str(found[_PAGE - 1].place) if len(found) > _PAGE else None,
            "problems": problems[:_PROBLEMS],
            "subfolders": [] if found or query else self._subfolders(),
        }

    def _summaries(self, query: QueryParams) -> Iterator[Summary]:
        return (one.summary for one in self._found(query, []))

    def _found(
        self,
        query: QueryParams,
        problems: list[str],
        before: int | None = None,
        after: int | None = None,
        index: Index | None = None,
    ) -> Iterator[Found]:
        """The tapes that pass the address's filters, going away from a place in the index."""
        wanted = choice("feedback", query.get("feedback", ""), _FEEDBACK)
        rating, failure = _RATINGS.get(wanted), query.get("failure")
        search = Query(
            query.get("text"),
            conditions_of(query.getlist("where")),
            status=query.get("status") or None,
            since=query.get("since") or None,
            until=query.get("until") or None,
            has_feedback=_FEEDBACK[wanted],
        )
        search.between(after, before)
        search.latest_wakes = DURABLE_RUN not in search.facts
        if failure:
            search.status = search.status or "error"
        for one in self._catalog.search(
            search, index, oldest_first=after is not None, notify=problems.append
        ):
            if failure and one.summary.failure != failure:
                continue
            if rating and self._catalog.feedback.snapshots_for(one.facts).get("rating") != rating:
                continue
            if self._tapes.is_inside(one.name):
                yield one

    def _subfolders(self) -> list[str]:
        """Those that have tapes, for someone who has named the folder above theirs."""
        names = []
        with os.scandir(self._catalog.path) as entries:
            folders = (one for one in entries if one.is_dir(follow_symlinks=False))
            for folder in itertools.islice(folders, 100):
                with suppress(OSError):
                    names += [folder.name] * bool(tape_names(folder.path))
        return sorted(names)

    def _tape(self, query: QueryParams) -> object:
        name = query.get("file", "")
        page, tape = self._tapes.page(name), self._tapes.open(name)
        index = self._catalog.index()
        place = index.place_of(name)
        for side, (before, after) in {"older": (place, None), "newer": (None, place)}.items():
            beside = next(self._found(query, [], before, after, index), None) if place else None
            page[side] = beside and beside.name
        if (run := tape.summary.metadata.get(DURABLE_RUN)) is not None:
            page["wakes"] = f"{DURABLE_RUN}={run}"
        if not os.access(self._catalog.path, os.W_OK):
            page["refusal"] = "This folder is read-only. To label its requests, serve a copy of it."
        return page | self._feedback(tape.summary) | {"output": _editable(tape)}

    def _feedback(self, tape: Summary) -> dict[str, Any]:
        values = self._catalog.feedback.snapshots_for(facts_of_tape(tape.id, tape.metadata))
        return {"feedback": [(name, _text(value)) for name, value in values.items()]}

    def _add_feedback(self, body: Any) -> object:
        """By the tape's id, which needs no file: it may have been trimmed while it was open."""
        match body:
            case {"id": str(tape_id), "rating": 1 | -1 | None as rating}:
                values: dict[str, Any] = {"rating": rating}
            case _:
                raise ArgumentError("Feedback needs a tape's id, and a rating of 1 or -1.")
        if "expected" in body:
            values["expected"] = (
                _parsed(body["expected"]) if body.get("isJson") else body["expected"]
            )
        self._catalog.add_feedback([({TAPE_ID: tape_id}, values)])
        return {}


def _parsed(text: object) -> object:
    """A plain word, such as a category, stays text."""
    try:
        return json.loads(text) if isinstance(text, str) else text
    except (ValueError, RecursionError) as error:
        if str(text).startswith(("{", "[")):
            raise ArgumentError(f"That is not valid JSON: {error}.") from None
        return text


def _editable(tape: OpenTape) -> dict[str, object]:
    """The answer, as a label would store it. It has no text unless it is whole, and short."""
    call = main_call(tape.log)
    output = None if call is None else values_of(call).get("output")
    is_whole = not any(any(tagged(output, tag)) for tag in ("missing", "redacted"))
    text = _text(output) if output is not None and is_whole else None
    return {
        "text": text if text and len(text) <= _LONGEST_ANSWER else None,
        "isJson": output is not None and not isinstance(readable(output), str),
    }


def _text(snapshot: Json) -> str:
    data = readable(snapshot)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
