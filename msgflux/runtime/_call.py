"""What observers see of one call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Status = Literal["running", "ok", "error", "cancelled", "waiting"]


@dataclass(init=False, repr=False, eq=False, slots=True, weakref_slot=True)
class Call:
    """One invocation of a module, or one `traced` block, as observers see it. msgflux makes these.

    Attributes:
        id: Unique in the process.
        parent: The call that made this one, or `None`.
        module: The module, or `None` for a `traced` block.
        name: The module's name, or the block's.
        path: The module's name in the tree of the outermost module being observed or replayed.
        args: The positional arguments, as the caller passed them.
        kwargs: The keyword arguments, as the caller passed them.
        metadata: The metadata of the enclosing contexts.
        attributes: What the module's `call_attributes` gave, what `annotate` has added, and what
            flow modules show as `flow.*`.
        output: What the caller gets.
        error: What the caller gets instead, or `None`.
        status: `"running"`, and at the end `"ok"`, `"error"` or `"cancelled"`; or `"waiting"`,
            if its durable run was put aside.
        replayed: Whether a tape or a stub answered in its place. It is set by the end.
        start_ns: Nanoseconds since the epoch.
        duration_ns: How long the call took. It is set at the end.
    """

    id: int
    parent: Call | None
    module: Any
    name: str
    path: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    metadata: Mapping[str, Any]
    attributes: dict[str, Any]
    output: Any
    error: BaseException | None
    status: Status
    replayed: bool
    start_ns: int
    duration_ns: int

    @property
    def trace_id(self) -> str:
        """32 hex digits, shared by the outermost call and all the calls inside it."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<Call {self.id} {self.name} path={self.path!r} {self.status}>"
