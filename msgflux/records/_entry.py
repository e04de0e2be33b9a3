"""What a tape keeps of one call."""

import traceback
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from msgflux.basics.internal import Json, is_internal, message_of
from msgflux.errors import TapeError
from msgflux.runtime.internal import Decisions, External, Position, Status
from msgflux.values import Spec
from msgflux.values.internal import Decoder, Policy, text_excerpt

Role = Literal["external", "wrapper"] | None  # what a replay must know of the module
# What a resume makes of a call that did not succeed, or that a live call replaced or passed by.
Fate = Literal["handled", "open", "compensated", "replaced", "passed"]

_FRAMES = 10
_MESSAGE = 2_000


class ErrorSummary(NamedTuple):
    """An exception without its live traceback, which would keep the call's values alive.

    Attributes:
        type: The name of its class.
        message: Its text, redacted and shortened, or `None` where messages are left out.
        frames: The last lines that it passed, as `file:line in function`, innermost last.
    """

    type: str
    message: str | None
    frames: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def summarise(error: BaseException, policy: Policy | None) -> ErrorSummary:
    """With no policy, the message is left out."""
    lines = deque(
        (
            (frame.f_code, line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not is_internal(frame)
        ),
        _FRAMES,
    )
    frames = tuple(f"{code.co_filename}:{line} in {code.co_name}" for code, line in lines)
    message = None if policy is None else text_excerpt(message_of(error), policy, _MESSAGE)
    return ErrorSummary(type(error).__name__, message, frames)


@dataclass(slots=True)
class Values:
    """The snapshots of one call, by the names that they have in a tape file."""

    data: dict[str, Any]
    classes: Mapping[str, type]


@dataclass(repr=False, eq=False, slots=True)
class Entry:
    """One invocation. Tapes make these.

    Attributes:
        id: The call's id.
        parent_id: The id of the call that made it, or `None` if that is not on this tape.
        module_id: The same for all calls of one instance. `None` for a `traced` block.
        name: The module's name.
        path: Its name in `named_modules()` of the outermost module called within this tape.
        inputs: One spec for each argument.
        outputs: One for the result, or for each member of a returned tuple.
        params: The names of the module's own parameters.
        status: `"ok"`, `"error"`, `"cancelled"` or, in a durable run, `"waiting"`; `"running"`
            until then.
        error: What went wrong, or `None`.
        start_ns: Nanoseconds since the epoch.
        duration_ns: Nanoseconds from before the pre-hooks to after the post-hooks.
        attributes: What `annotate` added, and what flow modules show as `flow.*`.
        replayed: Whether a tape or a stub answered in the module's place.
        grad_norm: The L2 norm of the gradient that the last backward pass brought to this call's
            output, or `None` if none reached it.
        backward_ns: The time that pass spent on this call and on those inside it, or `None`.
    """

    id: int
    parent_id: int | None
    name: str
    path: str
    inputs: tuple[Spec, ...]
    start_ns: int
    module_id: int | None = None
    params: tuple[str, ...] = ()
    outputs: tuple[Spec, ...] = ()
    status: Status = "running"
    error: ErrorSummary | None = None
    duration_ns: int = 0
    attributes: dict[str, Any] = field(default_factory=dict)
    replayed: bool = False
    grad_norm: float | None = None
    backward_ns: int | None = None
    _role: Role = None
    _position: Position | None = None
    _decisions: Decisions | None = None
    _key: str | None = None  # unless it can be worked out; "" if a file had none
    _key_seed: str | None = None
    _external: External | None = None
    _after_failure: bool | None = None  # unknown in version 1, as are the two above
    _outlived: bool = False  # whether a task or a thread of the call may have run on, unseen
    _partial: bool = False  # whether the flight recorder left out calls inside it
    _kind: str | None = None  # of its failure, while the flight recorder holds it
    _fate: Fate | None = None  # only among the calls that a tape remembers from its resumes
    _values: Values | None = None

    @property
    def args(self) -> tuple[Any, ...]:
        """The positional arguments, as they were when the call began. Needs `values=True`."""
        return tuple(self._read("args"))

    @property
    def kwargs(self) -> dict[str, Any]:
        """The keyword arguments, as they were when the call began. Needs `values=True`."""
        return dict(self._read("kwargs"))

    @property
    def output(self) -> Any:
        """The result, as it was when the call ended, or `None`. Needs `values=True`."""
        return self._read("output")

    def _read(self, name: str) -> Any:
        if self._values is None:
            raise TapeError(f"This tape kept no {name}, only specs. Record with values=True.")
        return Decoder(self._values.classes)(self._values.data.get(name))

    def __repr__(self) -> str:
        return f"<Entry {self.id} {self.name} path={self.path!r} {self.status}>"


def children_of(entries: Sequence[Entry]) -> dict[int | None, list[Entry]]:
    children: dict[int | None, list[Entry]] = defaultdict(list)
    for entry in entries:
        children[entry.parent_id].append(entry)
    return children


def subtree(entry: Entry, children: Mapping[int | None, list[Entry]]) -> Iterator[Entry]:
    """An entry and all those inside it, each after its parent."""
    stack = [entry]
    while stack:
        yield (entry := stack.pop())
        stack += children.get(entry.id, ())[::-1]


def is_open(entry: Entry) -> bool:
    """Whether the call had not ended, in any way, when it was recorded."""
    return entry.status in ("running", "waiting")


def role_of(entry: Entry) -> Role:
    return entry._role


def external_of(entry: Entry) -> External | None:
    """How an external call went. A file has that only with its values, and not in version 1."""
    return entry._external


def is_partial(entry: Entry) -> bool:
    return entry._partial


def decisions_of(entry: Entry) -> Decisions:
    return entry._decisions or {}


def position_of(entry: Entry) -> str | None:
    """The kind of its position among its caller's calls, such as `"branch"`."""
    return None if entry._position is None else entry._position.kind


def has_values(entry: Entry) -> bool:
    return entry._values is not None


def values_of(entry: Entry) -> dict[str, Any]:
    """The entry's snapshots, as in `Values`. Without values, those of a call with no arguments."""
    return {"args": [], "kwargs": []} if entry._values is None else entry._values.data


def arguments_of(entry: Entry) -> list[tuple[str, Json]]:
    """The snapshot of each argument, with its name."""
    data, names = values_of(entry), [spec.name for spec in entry.inputs]
    positional = [
        (names[index] if index < len(names) else f"args[{index}]", value)
        for index, value in enumerate(data["args"])
    ]
    return [*positional, *((name, value) for name, value in data["kwargs"])]


def named_values(entry: Entry) -> list[tuple[str, Json]]:
    """The snapshots of the arguments, and then of the output if there was one."""
    data = values_of(entry)
    return [*arguments_of(entry), *([("output", data["output"])] if "output" in data else [])]
