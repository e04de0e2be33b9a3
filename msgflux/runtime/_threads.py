"""Lets a run follow its work into users' threads, by wrapping the ways to hand work over.

Only msgflux's own context variables go along. The bridge's stay behind, since they describe the
thread that set them.
"""

import concurrent.futures
import functools
import threading
from collections.abc import Callable, Generator
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeVar

from msgflux.bridge.internal import restore
from msgflux.runtime._work import note_work

T = TypeVar("T")

_State = list[tuple[ContextVar[Any], object]]
_POOL_METHODS = "apply_async map map_async starmap starmap_async imap imap_unordered"


class BlockState:
    """A new thread loses a part of this when its block ends, as it may go on to serve others."""

    __slots__ = ()

    def for_thread(self) -> object:
        """What that thread has in its place."""
        raise NotImplementedError


@functools.cache
def follow_threads() -> None:
    """Install the wrappers, once. A program that enters no context never gets them."""
    from multiprocessing.pool import ThreadPool  # late, since it is slow to import

    _wrap(threading.Thread, "start", _start)
    _wrap(concurrent.futures.ThreadPoolExecutor, "submit", _submit)
    _wrap(concurrent.futures.Future, "add_done_callback", _hand_over)
    _wrap(ThreadPool, "__init__", _without_state)
    for name in _POOL_METHODS.split():
        _wrap(ThreadPool, name, _hand_over)


def _wrap(cls: type, name: str, wrapper: Callable[..., Any]) -> None:
    method = getattr(cls, name)

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(method, *args, **kwargs)

    setattr(cls, name, wrapped)


def _start(start: Callable[..., None], /, thread: threading.Thread) -> None:
    if thread.ident is None and (state := _state()):
        run = thread.run
        state = [
            (key, one.for_thread() if isinstance(one, BlockState) else one) for key, one in state
        ]

        def run_with_state() -> None:
            vars(thread).pop("run", None)  # Break the reference cycle.
            _run(state, run)

        vars(thread)["run"] = run_with_state
        note_work(thread)
    start(thread)


def _submit(submit: Callable[..., T], pool: object, job: object, /, *args: Any, **kwargs: Any) -> T:
    state = _state()
    if not state or type(pool).__name__ == "InterpreterPoolExecutor":  # which pickles its jobs
        return submit(pool, job, *args, **kwargs)
    note_work(future := _without_state(submit, pool, _carrying(state, job), *args, **kwargs))
    return future


def _hand_over(method: Callable[..., T], owner: object, /, *args: Any, **kwargs: Any) -> T:
    """For a method whose jobs, callbacks and generators all run in other threads."""
    state = _state()
    kwargs = {name: _carrying(state, one) for name, one in kwargs.items()}
    result = method(owner, *(_carrying(state, one) for one in args), **kwargs)
    if hasattr(result, "_pool"):  # the result of a `ThreadPool`'s jobs, which may be under way
        note_work(result)
    return result


def _carrying(state: _State, work: object) -> object:
    if state and isinstance(work, Generator):
        return iter(functools.partial(_run, state, next, work, end := object()), end)
    return functools.partial(_run, state, work) if state and callable(work) else work


def _without_state(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Or a worker that starts now would keep it for all its jobs. Other variables stay."""
    context = Context()
    for variable, value in copy_context().items():
        if not _is_state(variable):
            context.run(variable.set, value)
    return context.run(function, *args, **kwargs)


def _state() -> _State:
    return [(variable, value) for variable, value in copy_context().items() if _is_state(variable)]


def _is_state(variable: ContextVar[Any]) -> bool:
    return variable.name.startswith("msgflux.") and not variable.name.startswith("msgflux.bridge.")


def _run(state: _State, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    tokens = [variable.set(value) for variable, value in state]
    try:
        return function(*args, **kwargs)
    finally:
        for token in tokens:
            restore(token)
