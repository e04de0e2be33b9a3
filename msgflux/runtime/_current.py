"""What code can do with the call that it runs in."""

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, Unpack

from msgflux.basics.internal import join_path
from msgflux.bridge.internal import Mode
from msgflux.errors import UsageError
from msgflux.runtime._call import Call
from msgflux.runtime._context import current_scope, is_watched
from msgflux.runtime._keys import Decisions
from msgflux.runtime._tracked import TrackedCall, current_call


class traced:
    """Shows a block of plain code to observers and tapes as if it were a module's call.

    ```python
    with mf.traced("parse", text) as call:
        call.output = parse(text)
    ```

    Args:
        name: The call's name, and the last part of its path.
        *args: Recorded as the call's arguments.
        **kwargs: Likewise.
    """

    def __init__(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        if not isinstance(name, str):
            raise UsageError(
                f'traced takes a name first, not {type(name).__name__}: with traced("step"): ...'
            )
        self._name, self._arguments = name, (args, kwargs)

    def __enter__(self) -> Call:
        scope = current_scope.get()
        call = self._call = TrackedCall(None, self._name, *self._arguments, scope.metadata)
        call.path = self._name
        if call.caller is not None:
            call.root, call.path = call.caller.root, join_path(call.caller.path, self._name)
        try:
            if is_watched():
                call.begin(scope.all_observers())
        except BaseException as error:
            call.end(error)
            raise
        return call

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._call.end(error)

    async def __aenter__(self) -> Call:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._call.end(error)

    def __call__(self, function: object) -> NoReturn:
        raise UsageError(
            "traced is no decorator. Use it in `with`, or wrap the function in nn.Lambda."
        )


def annotate(**attributes: Any) -> None:
    """Add attributes to the current call. With no one watching, this does nothing."""
    call = current_call()
    if call is not None and call.status == "running":
        call.attributes.update(attributes)


def decide(**decisions: Unpack[Decisions]) -> None:
    """Note what timing decided in the current call, and show it among the attributes."""
    call = current_call()
    if call is not None and call.status == "running":
        call.decisions.update(decisions)
        call.attributes.update({f"flow.{name}": value for name, value in decisions.items()})


def recorded_decisions() -> Decisions | None:
    """In a replay, what timing decided in the current call. The call then waits for nothing."""
    call = current_call()
    return None if call is None else call.recorded


def on_lapse(action: Callable[[Mode], Awaitable[None]]) -> None:
    """Have `action` awaited if the current call's recorded decisions lapse."""
    if (call := current_call()) is not None:
        call.on_lapse = action


def on_wait(action: Callable[[bool], None]) -> None:
    """Have `action` told, on any thread, when a call inside the current one waits or goes on."""
    if (call := current_call()) is not None:
        call.on_wait = action


def drops_when(has_dropped: Callable[[TrackedCall], bool]) -> None:
    """Say how to tell that the current call wants no more of one inside it, even of an effect."""
    if (call := current_call()) is not None:
        call.has_dropped = has_dropped


def is_dropped(call: TrackedCall) -> bool:
    """Whether a flow module around a call has given up on it."""
    while (caller := call.caller) is not None:
        if (has_dropped := caller.has_dropped) is not None and has_dropped(call):
            return True
        call = caller
    return False


async def lapse_around(call: TrackedCall, mode: Mode) -> None:
    """A call is about to be really made, so the flow modules around it go back to their work."""
    actions, caller = [], call.caller
    while caller is not None:
        if caller.on_lapse is not None:
            actions.append(caller.on_lapse)
        caller.recorded = caller.on_lapse = None
        caller = caller.caller
    for action in reversed(actions):
        await action(mode)


def trace_headers() -> dict[str, str]:
    """What the current call's observers want sent along with a request to another process."""
    headers: dict[str, str] = {}
    if (call := current_call()) is not None:
        call.tell("_propagate", headers)
    return headers
