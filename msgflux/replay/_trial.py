"""A replay that is one side of an evaluation."""

from collections.abc import Container
from contextvars import ContextVar
from dataclasses import dataclass, field

from msgflux.records import Entry

# Its calls bear the metadata of real requests, so a flight recorder must not take them for those.
in_evaluation = ContextVar("msgflux.in_evaluation", default=False)


@dataclass
class Trial:
    """What an evaluation asks of a replay, and learns from it.

    Attributes:
        shared: The ids of the entries that answered the other side, if that has run. Any other call
            that is idempotent and in `live` is made afresh, though the tape could answer it.
        against_effects: Why no effect may be made, even in `live`, if none may.
        answered: By the id of a live call, the entry that answered it.
        spared: The ids of those entries whose calls could have been made afresh.
        live_calls: How many external calls were really made, apart from those inside another.
    """

    shared: Container[int] | None = None
    against_effects: str | None = None
    answered: dict[int, Entry] = field(default_factory=dict)
    spared: set[int] = field(default_factory=set)
    live_calls: int = 0

    def wants_afresh(self, entry: Entry) -> bool:
        return self.shared is not None and entry.id not in self.shared

    def note_answer(self, call_id: int, entry: Entry, could_be_live: bool) -> None:
        self.answered[call_id] = entry
        if could_be_live:
            self.spared.add(entry.id)

    @property
    def used(self) -> set[int]:
        return {entry.id for entry in self.answered.values()}
