"""Many single calls as one call on a list."""

import copy
from collections.abc import Callable, Iterable, Mapping, Set, Sized
from contextlib import nullcontext, suppress
from contextvars import Context
from functools import partial
from typing import Any

import anyio

from msgflux.autodiff import no_grad
from msgflux.autodiff.internal import grad_scope
from msgflux.basics.internal import count, number
from msgflux.bridge.internal import (
    Loop,
    Outcome,
    Queueing,
    cancellation,
    is_cancellation,
    this_loop,
)
from msgflux.effects.internal import Elsewhere, Witness
from msgflux.errors import ArgumentError
from msgflux.nn._base import innermost
from msgflux.nn._external import held_safety
from msgflux.nn.flow._base import Shared, call_of
from msgflux.nn.flow._lambda import as_step
from msgflux.runtime.internal import TRACKED, decide, is_watched, recorded_decisions

_Key = tuple[Loop, bool]  # callers merge if they share a loop, and agree on `no_grad`
_NO_LISTS = (str, bytes, Mapping, Set)  # a set's order would give callers each other's results


class _OpenBatch:
    """The callers of one batch. Everything here happens on their loop."""

    def __init__(self) -> None:
        self.items: dict[Outcome[Any], Any] = {}  # of the callers that are still waiting
        self.size = 0
        self.tracked = False  # whether any caller must know of the step's effects
        self.witness = Witness()
        self.full = anyio.Event()
        self.done = anyio.Event()
        self.scope = anyio.CancelScope()


class _State:
    def __init__(self) -> None:
        self.open: dict[_Key, _OpenBatch] = {}
        self.queueing = Queueing()


class Batch(Shared):
    """Merges concurrent calls, each with one item, into one call of a step on a list.

    The step runs in a fresh context, so each caller's tape has only its own item and result. A
    call that records gradients runs alone, in its own context.

    If the step is or holds an external module, the call is external for each caller, and a replay
    answers it from the tape. Otherwise a replay runs the step on the one item, and takes a result
    within rounding of the recorded one for that.

    Args:
        step: Takes a list of items, and gives one result for each, in a list or an array. An
            exception among the results is raised to that caller alone. One that the step raises
            goes to every caller, each with a copy of its own.
        max_size: A batch starts as soon as it has this many items.
        max_wait: Otherwise it starts this many seconds after its first item came.
    """

    _hands_over = "batch"
    _state: _State

    def __init__(
        self, step: Callable[..., Any], max_size: int = 32, max_wait: float = 0.002
    ) -> None:
        self.step = as_step(self, step)
        self.max_size = count("max_size", max_size)
        self.max_wait = number("max_wait", max_wait)
        self._state = self._new_state()

    def _new_state(self) -> _State:
        return _State()

    async def aforward(self, item: Any, /) -> Any:
        """This item's result."""
        outcome: Outcome[Any] = Outcome()
        scope = grad_scope.get()
        if scope.recording is not None or scope.tracing or recorded_decisions() is not None:
            await self._serve({outcome: item})
            return outcome.unwrap()

        elsewhere = Elsewhere(call_of(self), held_safety(self) if is_watched() else None)
        key = (this_loop(), scope.paused)
        batch = self._state.open.get(key)
        if batch is None:
            batch = self._state.open[key] = _OpenBatch()
            key[0].spawn(partial(self._run, key, batch), Context())
        batch.items[outcome] = item
        batch.tracked = batch.tracked or is_watched()
        if len(batch.items) >= self.max_size:
            self._close(key, batch)
        try:
            with self._state.queueing.waiting():
                await batch.done.wait()
        finally:
            del batch.items[outcome]
            if batch.done.is_set() or not batch.size:  # or else the step is still at work on it
                elsewhere.settle(call_of(self), batch.witness.summary())
            if not batch.items:  # no one is left to want it
                self._close(key, batch)
                batch.scope.cancel()
        decide(batch_size=batch.size)
        return outcome.unwrap()

    def _close(self, key: _Key, batch: _OpenBatch) -> None:
        if self._state.open.get(key) is batch:
            del self._state.open[key]
        batch.full.set()

    async def _run(self, key: _Key, batch: _OpenBatch) -> None:
        try:
            with (
                batch.scope,
                self._state.queueing.serving(),
                no_grad() if key[1] else nullcontext(),
            ):
                with anyio.move_on_after(self.max_wait):
                    await batch.full.wait()
                self._close(key, batch)
                batch.size = len(batch.items)
                if batch.items:
                    with TRACKED if batch.tracked else nullcontext(), batch.witness:
                        await self._serve(dict(batch.items))
        except BaseException as error:
            self._close(key, batch)
            for outcome in batch.items:
                outcome.error = cancellation() if is_cancellation(error) else error
        finally:
            _give_each_its_own_error(batch.items)
            batch.done.set()

    async def _serve(self, items: Mapping[Outcome[Any], Any]) -> None:
        results = await self.step.acall(list(items.values()))
        is_list = isinstance(results, Sized) and not isinstance(results, _NO_LISTS)
        length = len(results) if is_list and getattr(results, "shape", None) != () else None
        if length != len(items):
            found = type(results).__name__ if length is None else f"{length} results"
            raise ArgumentError(
                f"The batch step {innermost(self.step).name} got {len(items)} items, but returned "
                f"{found}. Return a list with one result for each item, in their order."
            )
        for outcome, result in zip(items, results, strict=True):
            if isinstance(result, Exception):
                outcome.error = result
            else:
                outcome.value = result

    def extra_repr(self) -> str:
        return f"max_size={self.max_size}, max_wait={self.max_wait:g}"


def _give_each_its_own_error(outcomes: Iterable[Outcome[Any]]) -> None:
    """An error gathers notes and frames as it rises, and no request may see another's."""
    seen: set[int] = set()
    for outcome in outcomes:
        if outcome.error is not None and id(outcome.error) in seen:
            with suppress(Exception):  # one that cannot be copied is still better than none
                outcome.error = _copy_of(outcome.error)
        else:
            seen.add(id(outcome.error))


def _copy_of(error: BaseException) -> BaseException:
    kind = type(error)
    try:
        duplicate = copy.copy(error)
    except Exception:  # its `__init__` does not take its `args`
        duplicate = kind.__new__(kind)
    duplicate.args = error.args
    vars(duplicate).update(vars(error))
    if hasattr(error, "__notes__"):
        duplicate.__notes__ = [*error.__notes__]
    duplicate.__cause__, duplicate.__context__ = error.__cause__, error.__context__
    duplicate.__suppress_context__ = error.__suppress_context__
    return duplicate.with_traceback(error.__traceback__)
