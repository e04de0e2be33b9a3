"""The checks on an external call that a resume is about to really make."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from msgflux.basics.internal import relative
from msgflux.errors import ReplayMismatch, TapeError
from msgflux.nn import Module
from msgflux.records import Entry
from msgflux.records.internal import values_of
from msgflux.replay._inputs import Inputs, fits, inputs_of
from msgflux.replay._recorded import RecordedCalls
from msgflux.runtime import Call
from msgflux.values.internal import REDACTED


class Effects:
    """Refuses a call that would repeat a step that has moved, or send out a redacted value.

    Args:
        recorded: The calls on the tape.
        root_path: The path on the tape of the call that is resumed.
        module: Today's module for that call.

    Attributes:
        answered: The ids of the entries that have answered a call.
    """

    def __init__(self, recorded: RecordedCalls, root_path: str, module: Module) -> None:
        self._recorded, self._root_path = recorded, root_path
        self.answered: set[int] = set()
        self._tree = list(module.named_modules())
        self._members = {id(member) for _, member in self._tree}

    @cached_property
    def _moved(self) -> dict[str, list[Entry]]:
        """By name, the external calls that succeeded where today's tree has no such module."""
        today = {(path, member.name) for path, member in self._tree}
        moved = defaultdict(list)
        for entry in self._recorded.effects:
            if (relative(entry.path, self._root_path), entry.name) not in today:
                moved[entry.name].append(entry)
        return moved

    def may_repeat(self, module: Module) -> bool:
        """Whether `refuse_repeat` may have cause to refuse a call of it, or of one inside it."""
        return any(
            entry.id not in self.answered
            for member in module.modules()
            for entry in self._moved.get(member.name, ())
        )

    def refuse_repeat(self, call: Call, path: str, inputs: Callable[[], Inputs]) -> None:
        if id(call.module) not in self._members:  # its path says only who called it
            return
        for entry in self._moved.get(call.name, ()):
            left = entry.path != path and entry.id not in self.answered
            if left and fits(inputs_of(values_of(entry)), inputs()):
                raise ReplayMismatch(
                    f"{call.name} already succeeded with these inputs at {entry.path!r}, but it "
                    f"is now at {path!r}, so its effect would be repeated. Resume with the steps "
                    "where they were recorded.",
                    path,
                )


def refuse_redacted(call: Call, path: str) -> None:
    # Not from a snapshot, in which a real secret would look the same.
    if REDACTED in repr((call.args, call.kwargs)):
        raise TapeError(
            f"{call.name} at {path!r} would really be called with '[redacted]' in place of a value "
            "that the tape does not hold. Have it fetch that value itself, or pass "
            "allow_redacted=True to send it so."
        )
