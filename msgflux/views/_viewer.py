"""What the viewer's script is told of a tape, at first and when it asks for more."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgflux.basics.internal import encodable, shorten
from msgflux.errors import ArgumentError
from msgflux.records import Entry
from msgflux.records.internal import (
    CallLog,
    external_of,
    has_values,
    is_partial,
    role_of,
    values_of,
)
from msgflux.values.internal import fact
from msgflux.views._node_maker import NodeMaker
from msgflux.views._nodes import Nodes, Ref, Sent
from msgflux.views._origins import origins
from msgflux.views._sections import Section, Sections
from msgflux.views._summary import status_of
from msgflux.views._timing import self_times

_AT_ONCE = 200_000  # characters of values in a lazy viewer's data, and in one answer
_NUMBERS = re.compile(r"[0-9]{1,12}(,[0-9]{1,12}){0,199}")


class Viewer:
    """It reads the tape once, as it is made. Any thread may then call it.

    Args:
        log: The tape.
        lazy: Whether the script can ask for values, so that `data` need not hold the large ones.
        max_entries: Later calls are only counted.
        budget: For a script that cannot ask, the most characters of values that it gets.
    """

    def __init__(
        self,
        log: CallLog,
        *,
        lazy: bool = False,
        max_entries: int | None = None,
        budget: int | None = None,
    ) -> None:
        self._lazy, self._budget = lazy, _AT_ONCE if lazy else budget
        self._nodes = Nodes()
        sections = Sections(NodeMaker(self._nodes), log.policy)
        everything = list(log.entries)
        entries, began = everything[:max_entries], origins(everything)
        self._sections = {
            entry.id: sections.of(entry, log.metadata if entry is entries[0] else {})
            for entry in entries
        }
        # JavaScript's numbers cannot hold nanoseconds since the epoch, so times count from zero.
        zero = min((entry.start_ns for entry in entries), default=0)
        own, status = self_times(everything), status_of(log)
        opening = _opening(everything, status, began)
        while opening is not None and opening.id not in self._sections:
            opening = None if opening.parent_id is None else log.by_id.get(opening.parent_id)
        self._opening = opening
        self._tape = {
            "id": log.id,
            "status": status,
            "started": zero // 10**6,  # in milliseconds
            "metadata": [
                (sections.name(str(key)), encodable(fact(value)))
                for key, value in list(log.metadata.items())
            ],
            "dropped": log.dropped,
            "omitted": len(everything) - len(entries),
            "hasValues": log.values,
            "opening": opening and str(opening.id),
            "calls": [
                {
                    "start": entry.start_ns - zero,
                    "self": own[entry.id],
                    "sections": self._sections[entry.id],
                    **_call(entry, began.get(entry.id), sections),
                }
                for entry in entries
            ],
        }

    def data(self) -> dict[str, object]:
        """JSON data for `mountViewer`."""
        return {**self._tape, "nodeCount": len(self._nodes), "nodes": self._first_nodes()}

    def answer(self, question: Mapping[str, str]) -> dict[str, object]:
        """JSON data for the script's `ask`.

        Args:
            question: One of `nodes` or `whole`, with nodes' numbers, or `find`, with a text.

        Raises:
            ArgumentError: The script would not ask that of this tape.
        """
        match question:
            case {"find": str(word)} if word:
                return {"found": self._nodes.holding(word)}
            case {"whole": str(numbers)}:
                return {"nodes": self._nodes.whole(self._numbers(numbers))}
            case {"nodes": str(numbers)}:
                sent: Sent = {}
                for number in (asked := self._numbers(numbers)):
                    sent |= self._nodes.under([number], _AT_ONCE // len(asked))
                return {"nodes": sent}
        raise ArgumentError("Ask the viewer for nodes, whole or find, with a value that is text.")

    def _numbers(self, text: str) -> list[int]:
        numbers = list(map(int, text.split(","))) if _NUMBERS.fullmatch(text) else []
        if not numbers or max(numbers) >= len(self._nodes):
            raise ArgumentError(
                f"This tape has no values numbered {shorten(text, 40)!r}. Load the page again."
            )
        return numbers

    def _first_nodes(self) -> Sent:
        nodes, budget = self._nodes, self._budget
        if budget is None:
            return nodes.whole(range(len(nodes)))
        opening = [] if self._opening is None else self._sections[self._opening.id]
        every = [section for sections in self._sections.values() for section in sections]
        sent = nodes.under(_refs(opening), budget // 4) | nodes.under(_refs(every), budget // 2)
        return sent if self._lazy else nodes.completed(sent, budget)


def _refs(sections: Sequence[Section]) -> list[Ref]:
    return [ref for _, pairs in sections for _, ref in pairs]


def _opening(entries: Sequence[Entry], status: str, began: Mapping[int, Entry]) -> Entry | None:
    """Where the error that ended the run began, or else the call in which the run stopped."""
    if status == "error":
        ended = [entry for entry in entries if entry.parent_id is None and entry.id in began]
        return began[ended[-1].id] if ended else None
    path: list[Entry] = []
    for entry in entries if status != "ok" else ():
        if entry.status == status and entry.parent_id == (path[-1].id if path else None):
            path.append(entry)
    return path[-1] if path else None


def _is_in_doubt(entry: Entry) -> bool:
    """Whether it may have had an effect, of which the run has no answer."""
    if (external := external_of(entry)) is not None:
        has_effect = external.keyed or external.safety in ("effect", "if_equal")
        return has_effect and external.ending == "in_doubt"
    match values_of(entry).get("error"):  # all that version 1 has to say
        case {"attributes": {"in_doubt": True}}:
            return role_of(entry) == "external"
    return False


def _call(entry: Entry, origin: Entry | None, sections: Sections) -> dict[str, Any]:
    name, error = sections.name, entry.error
    always = {
        "id": str(entry.id),  # it may be too large for JavaScript's numbers
        "name": name(entry.name),
        "path": name(entry.path),
        "status": entry.status,
        "duration": entry.duration_ns,
    }
    optional = {
        "parent": None if entry.parent_id is None else str(entry.parent_id),
        "external": role_of(entry) == "external",
        "replayed": entry.replayed,
        "inDoubt": _is_in_doubt(entry),
        "partial": is_partial(entry),
        "types": has_values(entry)
        and [sections.types(entry.inputs), sections.types(entry.outputs)],
        "error": error
        and {
            "type": encodable(error.type),
            "message": encodable(error.message or ""),
            "frames": list(map(encodable, error.frames)),
        },
        "origin": origin and str(origin.id),
        "params": list(map(name, entry.params)),
        "grad": None if entry.grad_norm is None else f"{entry.grad_norm:.4g}",
        "backward": entry.backward_ns,
    }
    return always | {key: value for key, value in optional.items() if value}
