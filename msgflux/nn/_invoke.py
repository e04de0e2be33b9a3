"""The course of one call that has hooks or observers, for `m(...)` and `acall` alike."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Mapping
from typing import TYPE_CHECKING, Any

import anyio

from msgflux.errors import UsageError
from msgflux.nn._hooks import NO_HOOKS, Hook, HookSet
from msgflux.nn._paths import path_of
from msgflux.runtime._call import Call, current_call, is_cancellation, logger
from msgflux.runtime._context import current_scope, process
from msgflux.runtime._modes import SYNC, Mode, discard

if TYPE_CHECKING:
    from msgflux.nn._module import Module


async def invoke(
    module: Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    mode: Mode,
    stamp: Mapping[str, Any] | None = None,
) -> Any:
    """Begin, pre-hooks, the body, post or error hooks, end. `stamp` is the first attributes."""
    hooks = module._forward_hooks or NO_HOOKS
    call = None
    try:
        if current_scope.get().observers or process.observers:
            call = _new_call(module, args, dict(kwargs), stamp)
            call._begin()
        try:
            for hook in hooks.pre:
                result = hook.function(module, args, kwargs)
                if result is not None and inspect.isawaitable(result):
                    result = await mode.settle(result, hook.describe(module))
                if result is not None:
                    args, kwargs = _new_arguments(result, hook, module)
            if mode is SYNC:
                output = module.forward(*args, **kwargs)
            else:
                output = await module._run_async(args, kwargs)
            for hook in hooks.post:
                result = hook.function(module, args, kwargs, output)
                if result is not None and result is not output and inspect.isawaitable(result):
                    result = await mode.settle(result, hook.describe(module))
                if result is not None:
                    output = result
        except BaseException as error:
            if hooks.error:
                await _tell_error_hooks(hooks, module, args, kwargs, error, mode)
            raise
    except BaseException as error:
        if call is not None:
            call._end(error)
            call = None  # the error's traceback holds this frame, and the call holds the error
        raise
    if call is not None:
        call.output = output
        call._end(None)
    return output


def _new_call(
    module: Module, args: tuple[Any, ...], kwargs: dict[str, Any], stamp: Mapping[str, Any] | None
) -> Call:
    parent = current_call()
    if parent is None or parent._root is None:
        call = Call(parent, module, module, module.name, "", args, kwargs)
    else:
        path = path_of(module, parent._root, parent.module, parent.path)
        call = Call(parent, module, parent._root, module.name, path, args, kwargs)
    if stamp:
        call.attributes.update(stamp)
    return call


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
                await mode.settle(_shielded(result) if stopping else result, hook.describe(module))
        except Exception:
            if not stopping:
                raise
            # To raise would swallow the cancellation.
            logger.exception("%s failed while the call was cancelled", hook.describe(module))
        finally:
            discard(result)


async def _shielded(awaitable: Awaitable[Any]) -> None:
    with anyio.CancelScope(shield=True):
        await awaitable
