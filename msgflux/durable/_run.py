"""What users see of a durable run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from msgflux.durable._store import Status
from msgflux.tape import Tape


@dataclass(frozen=True)
class Question:
    """What a run waits to be told.

    Attributes:
        id: What `Runs.reply` takes.
        path: That of the `Ask` which put it.
        data: What that was called with.
    """

    id: str
    path: str
    data: Any


class Details(NamedTuple):
    """The parts of a run that are for the service alone."""

    error: BaseException | None
    questions: tuple[Question, ...]
    metadata: Mapping[str, Any]
    read_tape: Callable[[], Tape]


@dataclass(frozen=True)
class Run:
    """A run as it was when it was read. Sent to a web client, it shows only these three fields.

    Attributes:
        id: What it was started with.
        status: `"running"`, `"waiting"`, `"ok"`, `"error"`, `"cancelled"` or `"halted"`.
        result: What the pipeline returned, or `None`.
    """

    id: str
    status: Status
    result: Any

    @property
    def error(self) -> BaseException | None:
        """What the pipeline raised, or the `ReplayMismatch` that halted it."""
        return self._details.error

    @property
    def questions(self) -> tuple[Question, ...]:
        """Those that have no reply yet."""
        return self._details.questions

    @property
    def metadata(self) -> Mapping[str, Any]:
        """What `mf.metadata()` gave when it was started."""
        return self._details.metadata

    @cached_property
    def tape(self) -> Tape:
        """All its calls, with their values, redacted. A run from `find` must read them first."""
        return self._details.read_tape()

    @property
    def _details(self) -> Details:
        details: Details = vars(self)["details"]
        return details


def new_run(id: str, status: Status, result: object, details: Details) -> Run:
    run = Run(id, status, result)
    vars(run)["details"] = details  # no field, since serialisers would send it
    return run
