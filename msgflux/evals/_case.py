"""One request in a report."""

from dataclasses import dataclass, field
from typing import Any, Literal

from msgflux.errors import TapeError
from msgflux.evals._shelves import Shelf
from msgflux.records import Entry
from msgflux.replay.internal import entry_to_replay
from msgflux.tape import Tape
from msgflux.tape.internal import log_of

Role = Literal["recorded", "new", "baseline"]
Cause = Literal["call", "baseline", "score", "tape"]


class Stopped(Exception):
    """A case can have no scores."""

    def __init__(self, cause: Cause, why: object, path: str | None = None) -> None:
        super().__init__(str(why))
        self.cause, self.path = cause, path


@dataclass(eq=False, repr=False, kw_only=True)
class Case:
    """One recorded request, as the new module and the baseline have answered it.

    Its tapes are read from disk each time that they are asked for.

    Attributes:
        id: That of the recorded tape.
        metadata: The request's.
        feedback: That of the recorded tape.
        score: That of the new module, or `None` if the case stopped.
        baseline: That of the baseline, or `None` if the case stopped.
        error: What the new module raised, as text, if anything. It then scores 0.
        baseline_error: The same for the baseline.
        stop: Why the case has no scores, if it has none.
        cause: What stopped it: a `"call"` of the new module, the `"baseline"`, the `"score"` or the
            `"tape"`.
        path: That of the call at which it stopped, if it was at one.
        live_calls: How many external calls were really made for the new module.
        baseline_live_calls: The same for the baseline.
        tokens: What the request would use with the new module. A call that the tape answered counts
            with its recorded tokens.
        baseline_tokens: The same for the baseline.
        seconds: How long it would take with the new module, counted in the same way.
        baseline_seconds: The same for the baseline.
    """

    id: str
    metadata: dict[str, Any]
    feedback: dict[str, Any]
    score: float | None = None
    baseline: float | None = None
    error: str | None = None
    baseline_error: str | None = None
    stop: str | None = None
    cause: Cause | None = None
    path: str | None = None
    live_calls: int = 0
    baseline_live_calls: int = 0
    tokens: int = 0
    baseline_tokens: int = 0
    seconds: float = 0.0
    baseline_seconds: float = 0.0
    _files: dict[Role, str] = field(default_factory=dict)
    _shelf: Shelf

    @property
    def outcome(self) -> Literal["better", "worse", "same", "stopped"]:
        """Which of the report's lists it is in."""
        if self.score is None or self.baseline is None:
            return "stopped"
        if abs(self.score - self.baseline) <= 1e-9 * abs(self.baseline):  # sums round differently
            return "same"
        return "better" if self.score > self.baseline else "worse"

    @property
    def tape(self) -> Tape:
        """The recorded tape."""
        return self._load("recorded")

    @property
    def new_tape(self) -> Tape:
        """The run of the new module, as far as it got. It is empty if the replay was refused."""
        return self._load("new")

    @property
    def baseline_tape(self) -> Tape:
        """The run of `baseline=`, or else the recorded tape."""
        return self._load("baseline" if "baseline" in self._files else "recorded")

    @property
    def output(self) -> Any:
        """What the new module returned, as its tape has it, or `None`."""
        return None if (root := root_of(self.new_tape)) is None else root.output

    @property
    def baseline_output(self) -> Any:
        """The same for the baseline."""
        return None if (root := root_of(self.baseline_tape)) is None else root.output

    def _load(self, role: Role) -> Tape:
        tape = self._shelf.load(self._files[role]) if role in self._files else Tape()
        tape.feedback = dict(self.feedback)
        return tape

    def __repr__(self) -> str:
        scores = "" if self.stop else f": {self.baseline:g} to {self.score:g}"
        return f"<Case {self.id[:8]} {self.outcome}{scores}>"


def compared_files(case: Case) -> tuple[str, str]:
    """The names of its baseline's tape and of its new one."""
    files = case._files
    return files.get("baseline", files.get("recorded", "")), files.get("new", "")


def root_of(tape: Tape) -> Entry | None:
    """The call that a replay would run, if there is just one."""
    try:
        return entry_to_replay(log_of(tape), None)
    except TapeError:
        return None
