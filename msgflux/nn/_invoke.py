"""The course of one call that has hooks or observers, for `m(...)` and `acall` alike."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from msgflux.bridge.internal import ASYNC, SYNC, Mode, discard, is_cancellation
from msgflux.errors import UsageError
from msgflux.nn._definition import refuse_coroutine
from msgflux.nn._hooks import Hook, HookSet
from msgflux.nn._paths import path_of
from msgflux.runtime import Call
from msgflux.runtime.internal import StandIn, call_cell, current_scope, log_failure, process

if TYPE_CHECKING:
    from msgflux.nn._module import Module


async def invoke(
    module: Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    mode: Mode,
    stamp: Mapping[str, Any] | None = None,
    into: list[Any] | None = None,
) -> Any:
    """Begin, pre-hooks, the body, post or error hooks, end.

    `stamp` gives the call its first attributes. The output is returned, or appended to `into`.
    """
    hooks = module._forward_hooks
    call = answer = None
    try:
        scope = current_scope.get()
        if scope.observers or process.observers:
            parent = call_cell.get()[0]
            if parent is None or (root := parent._root) is None:
                root, path = module, ""
            else:
                path = path_of(module, root, parent.module, parent.path)
            call = Call(scope, parent, module, root, module.name, path, args, kwargs.copy())
            if stamp:
                call.attributes.update(stamp)
            call._begin(scope)
            interceptor = scope.interceptor or process.interceptor
            if interceptor is not None and (answer := interceptor.intercept(call)) is not None:
                hooks = None
        try:
            if hooks is not None:
                if stamp is not None:  # a flow module gives the same dict to all its children
                    kwargs = kwargs.copy()
                for hook in hooks.pre:
                    result = hook.function(module, args, kwargs)
                    if result is not None and inspect.isawaitable(result):
                        result = await mode.settle(result, hook.describe(module))
                    if result is not None:
                        args, kwargs = _new_arguments(result, hook, module)
            if answer is not None:
                output = await answer(mode)
            elif mode is SYNC:
                output = module.forward(*args, **kwargs)
                if type(output) is CoroutineType:
                    refuse_coroutine(module.name, output)
            elif module._prefers_aforward:
                output = await module.aforward(*args, **kwargs)  # type: ignore[attr-defined]
            else:
                output = await module._forward_async(args, kwargs)
            for hook in () if hooks is None else hooks.post:
                result = hook.function(module, args, kwargs, output)
                if result is not None and result is not output and inspect.isawaitable(result):
                    result = await mode.settle(result, hook.describe(module))
                if result is not None:
                    output = result
        except BaseException as error:
            if hooks is not None and hooks.error:
                await _tell_error_hooks(hooks, module, args, kwargs, error, mode)
            raise
    except BaseException as error:
        if call is not None:
            call._end(error)
            call = parent = None  # they hold the error, whose traceback holds this frame
        raise
    if call is not None:
        call.output = output
        call._end(None)
    return output if into is None else into.append(output)


async def run_noted(
    above: StandIn,
    module: Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    stamp: dict[str, Any],
) -> Any:
    """`invoke`, for an async call without hooks, inside one that has no `Call` so far.

    `Module.acall` has the same steps written out.
    """
    note = above.begin(module, args, kwargs, stamp)
    if note is None:
        return await invoke(module, args, kwargs, ASYNC, stamp)
    try:
        if module._prefers_aforward:
            output = await module.aforward(*args, **kwargs)  # type: ignore[attr-defined]
        else:
            output = await module._forward_async(args, kwargs)
    except BaseException as error:
        note.fail(error)
        del above, note  # they lead to the error, whose traceback holds this frame
        raise
    note.end(output)
    return output


def _new_arguments(
    result: Any, hook: Hook, module: Module
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    match result:
        case (tuple() | list() as args, Mapping() as kwargs):
            return tuple(args), dict(kwargs)
    raise UsageError(
        f"{hook.describe(module)} returned a {type(result).__name__} that is not (args, kwargs). "
        "Return None, or a tuple of arguments and a dict: `return (text,), kwargs`."
    )


async def _tell_error_hooks(
    hooks: HookSet,
    module: Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    error: BaseException,
    mode: Mode,
) -> None:
    stopping = is_cancellation(error)
    for hook in hooks.error:
        result = None
        try:
            result = hook.function(module, args, kwargs, error)
            # A coroutine that is being closed cannot wait for anything.
            if inspect.isawaitable(result) and not isinstance(error, GeneratorExit):
                await (mode.clean_up if stopping else mode.settle)(result, hook.describe(module))
        except Exception:
            if not stopping:
                raise
            # To raise would swallow the cancellation.
            log_failure(f"{hook.describe(module)} failed while the call was cancelled")
        finally:
            discard(result)
