"""The one path of a call, for `m(...)` and `acall` alike.

Observers see it begin, interceptors wrap it, hooks wrap the body, and observers see it end.
"""

import inspect
from collections.abc import Awaitable, Coroutine, Mapping
from functools import partial
from types import CoroutineType
from typing import Any, NoReturn

from msgflux.bridge.internal import SYNC, Mode, discard, is_cancellation, run_in_thread, run_on_loop
from msgflux.errors import UsageError
from msgflux.nn._base import ModuleBase, is_wrapper
from msgflux.nn._external import enclosing
from msgflux.nn._hooks import NO_HOOKS, Hook, HookSet
from msgflux.nn._paths import path_of
from msgflux.runtime.internal import (
    External,
    TrackedCall,
    current_scope,
    is_watched,
    log_failure,
    run_through,
)

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


async def invoke(module: ModuleBase, args: Args, kwargs: Kwargs, mode: Mode) -> Any:
    if not is_watched():
        return await _with_hooks(module, module._forward_hooks, args, kwargs, mode)
    scope = current_scope.get()
    call = TrackedCall(module, module.name, args, kwargs.copy(), scope.metadata, is_wrapper(module))
    if call.caller is not None and call.caller.root is not None:
        call.root = call.caller.root
        call.path = path_of(module, call.root, call.caller.module, call.caller.path)
    if module.external:
        call.external = External(module._safety(args, kwargs))
    if module.external or module.idempotent:
        proceed = partial(_enclosed, module, args, kwargs, mode)
    else:
        proceed = partial(_with_hooks, module, module._forward_hooks, args, kwargs, mode)
    try:
        call.begin(scope.all_observers())
        output = await run_through(scope.all_interceptors(), call, proceed, mode)
    except BaseException as error:
        call.end(error)
        del call  # Break the reference cycle: it holds the error, which holds this frame.
        raise
    call.output = output
    call.end()
    return output


async def _enclosed(module: ModuleBase, args: Args, kwargs: Kwargs, mode: Mode) -> Any:
    with enclosing(module) as hooks:
        return await _with_hooks(module, hooks, args, kwargs, mode)


async def _with_hooks(
    module: ModuleBase, hooks: HookSet | None, args: Args, kwargs: Kwargs, mode: Mode
) -> Any:
    pre, post, on_error = module._with_own_hooks(hooks) if hooks else NO_HOOKS
    try:
        for hook in pre:
            result = hook.function(module, args, kwargs)
            if result is not None and inspect.isawaitable(result):
                result = await mode.settle(result, hook.describe(module.name))
            if result is not None:
                args, kwargs = _new_arguments(result, hook.describe(module.name))
        if mode is SYNC:
            output = run_body(module, args, kwargs)
        else:
            output = await arun_body(module, args, kwargs)
        for hook in post:
            result = hook.function(module, args, kwargs, output)
            if result is not None and result is not output and inspect.isawaitable(result):
                result = await mode.settle(result, hook.describe(module.name))
            if result is not None:
                output = result
    except BaseException as error:
        for hook in on_error:
            await _run_error_hook(hook, module, args, kwargs, error, mode)
        raise
    return output


def run_body(module: ModuleBase, args: Args, kwargs: Kwargs) -> Any:
    """The module's own work, for a plain call."""
    if not module._runs_forward:
        return wait_for_aforward(module, args, kwargs)
    output = module.forward(*args, **kwargs)
    if type(output) is CoroutineType:
        _refuse_coroutine(module, output)
    return output


def arun_body(module: ModuleBase, args: Args, kwargs: Kwargs) -> Awaitable[Any]:
    """The module's own work, for `acall`."""
    if module._runs_aforward:
        return module.aforward(*args, **kwargs)  # type: ignore[attr-defined, no-any-return]
    return _forward_in_task(module, args, kwargs)


async def _forward_in_task(module: ModuleBase, args: Args, kwargs: Kwargs) -> Any:
    if module.blocking:
        return await run_in_thread(partial(run_body, module, args, kwargs))
    return run_body(module, args, kwargs)


def wait_for_aforward(module: ModuleBase, args: Args, kwargs: Kwargs) -> Any:
    if not hasattr(module, "aforward"):
        raise UsageError(f"{module.name} cannot be called. Give it forward or aforward.")
    return run_on_loop(partial(module.aforward, *args, **kwargs), f"{module.name}, being async,")


def _refuse_coroutine(module: ModuleBase, coroutine: Coroutine[Any, Any, Any]) -> NoReturn:
    coroutine.close()
    raise UsageError(
        f"{module.name}.forward returned a coroutine, whose work would run after the call had "
        "ended. Write `async def aforward`, and await it there."
    )


def _new_arguments(result: object, hook: str) -> tuple[Args, Kwargs]:
    match result:
        case (tuple() | list() as args, Mapping() as kwargs):
            return tuple(args), dict(kwargs)
    raise UsageError(
        f"{hook} returned a {type(result).__name__} that is not (args, kwargs). "
        "Return None, or a tuple of arguments and a dict: `return (text,), kwargs`."
    )


async def _run_error_hook(
    hook: Hook, module: ModuleBase, args: Args, kwargs: Kwargs, error: BaseException, mode: Mode
) -> None:
    cancelled, what, result = is_cancellation(error), hook.describe(module.name), None
    try:
        result = hook.function(module, args, kwargs, error)
        # A coroutine that is being closed cannot wait for anything.
        if inspect.isawaitable(result) and not isinstance(error, GeneratorExit):
            await (mode.clean_up if cancelled else mode.settle)(result, what)
    except Exception:
        if not cancelled:
            raise
        log_failure(f"{what} failed while the call was cancelled")  # to raise would swallow that
    finally:
        discard(result)
