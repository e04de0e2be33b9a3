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
from msgflux.records.internal import values_of
from msgflux.store.internal import (
    TAPE_ID,
    Catalog,
    Found,
    Query,
    conditions_of,
    facts_of_tape,
    tape_names,
)
from msgflux.ui._app import Readers, Writers, number_in
from msgflux.ui._tapes import Opened, Tapes, row_of
from msgflux.values import Redactor
from msgflux.values.internal import readable
from msgflux.views.internal import Summary, main_call, overview

_PAGE = 50
_OVERVIEW = 5_000  # the newest tapes that it covers, so that it costs the same in any folder
_PROBLEMS = 20
_FEEDBACK = {"": None, "none": False, "any": True, "good": True, "bad": True}
_RATINGS = {"good": 1, "bad": -1}


class FolderSite:
    def __init__(self, folder: str, redact: Redactor | None) -> None:
        self._catalog = Catalog(folder, lambda _: None, redact)  # the list tells of its problems
        self._tapes = tapes = Tapes(self._catalog.path, self._catalog.path)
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
        before, problems = number_in(query, "before"), list[str]()
        found = [*itertools.islice(self._found(query, problems, before), _PAGE + 1)]
        rows = [row_of(one.name, one.summary) | self._feedback(one.summary) for one in found]
        return {
            "rows": rows[:_PAGE],
            "older": str(found[_PAGE - 1].place) if len(found) > _PAGE else None,
            "problems": problems[:_PROBLEMS],
            "subfolders": [] if found else self._subfolders(),
        }

    def _summaries(self, query: QueryParams) -> Iterator[Summary]:
        return (one.summary for one in self._found(query, []))

    def _found(
        self, query: QueryParams, problems: list[str], before: int = 0, after: int = 0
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
        search.since = max(search.since, after and after + 1)
        search.until = min(search.until, before or search.until)
        if failure:
            search.status = search.status or "error"
        for one in self._catalog.search(search, oldest_first=bool(after), notify=problems.append):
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
        place = self._catalog.place_of(name) or 0
        for side, (before, after) in {"older": (place, 0), "newer": (0, place)}.items():
            beside = next(self._found(query, [], before, after), None) if place else None
            page[side] = beside and beside.name
        return page | self._feedback(tape.summary) | {"output": _editable(tape)}

    def _feedback(self, tape: Summary) -> dict[str, Any]:
        values = self._catalog.feedback.snapshots_for(facts_of_tape(tape.id, tape.metadata))
        return {"feedback": [(name, _text(value)) for name, value in values.items()]}

    def _add_feedback(self, body: Any) -> object:
        """By the tape's id, which needs no file: it may have been trimmed while it was open."""
        match body:
            case {"id": str(tape_id), "rating": 1 | -1 as rating}:
                values: dict[str, Any] = {"rating": int(rating)}
            case _:
                raise ArgumentError("Feedback needs a tape's id, and a rating of 1 or -1.")
        if "expected" in body:
            values["expected"] = body["expected"]
        self._catalog.add_feedback([({TAPE_ID: tape_id}, values)])
        return {}


def _editable(tape: Opened) -> dict[str, object]:
    """The answer, as the start of a correction."""
    call = main_call(tape.log)
    output = None if call is None else values_of(call).get("output")
    is_text = output is None or isinstance(readable(output), str)
    return {"text": "" if output is None else _text(output), "isJson": not is_text}


def _text(snapshot: Json) -> str:
    data = readable(snapshot)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
