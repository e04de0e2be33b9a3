"""Many single calls as one call on a list."""

from collections import Counter
from collections.abc import Callable, Mapping, Set, Sized
from contextlib import nullcontext
from contextvars import Context
from functools import partial
from typing import Any

import anyio

from msgflux.autodiff import no_grad
from msgflux.autodiff.internal import grad_scope
from msgflux.basics.internal import count, message_of, number
from msgflux.bridge.internal import (
    Loop,
    Outcome,
    Queueing,
    cancellation,
    is_cancellation,
    this_loop,
)
from msgflux.effects.internal import Elsewhere, Witness, is_in_doubt
from msgflux.errors import ArgumentError, ReplayMismatch
from msgflux.nn._base import innermost
from msgflux.nn._external import held_safety
from msgflux.nn.flow._base import Shared, call_of
from msgflux.nn.flow._lambda import as_step
from msgflux.runtime.internal import TRACKED, decide, is_watched, recorded_decisions
from msgflux.values.internal import without_data

_Key = tuple[Loop, bool]  # callers merge if they share a loop, and agree on `no_grad`
_NO_LISTS = (str, bytes, Mapping, Set)  # a set's order would give callers each other's results
_SHARED = (
    "This error was shared by the callers of a Batch. To see all that it said, give the step an "
    "error hook. To fail one caller alone, return an exception in place of its result."
)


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

    An error that several callers share may quote any of their items, so each gets a copy without
    its text, notes and data. The copy has the error's class, lines and causes, its flags and enum
    members, and its `retry_after`, `errno` and HTTP status. An error hook on the step sees it all.

    Args:
        step: Takes a list of items, and gives one result for each, in a list or an array. An
            exception among the results is raised to that caller alone, as it is. One that the step
            raises, or returns for several items, is shared.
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
        scope, recorded = grad_scope.get(), recorded_decisions()
        if scope.recording is not None or scope.tracing or recorded is not None:
            try:
                await self._serve({outcome: item})
            except Exception as error:
                if (recorded or {}).get("batch_size", 1) == 1 or isinstance(error, ReplayMismatch):
                    raise
                outcome.error = self._share(error)  # as when it was recorded
                outcome.error.add_note(f"For this item alone, it said: {message_of(error)}")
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
                if is_cancellation(error):
                    outcome.error = cancellation()
                else:  # by its size, since callers that have left had items in it too
                    outcome.error = error if batch.size == 1 else self._share(error)
        finally:
            batch.done.set()

    async def _serve(self, items: Mapping[Outcome[Any], Any]) -> None:
        results = await self.step.acall(list(items.values()))
        is_list = isinstance(results, Sized) and not isinstance(results, _NO_LISTS)
        length = len(results) if is_list and getattr(results, "shape", None) != () else None
        if length != len(items):
            found = type(results).__name__ if length is None else f"{length} results"
            fault = (
                f"The batch step {innermost(self.step).name} got {len(items)} items, but returned "
                f"{found}. Return a list with one result for each item, in their order."
            )
            results = [ArgumentError(fault) for _ in items]  # each its own, text and all
        results = list(results)  # which keeps an array's rows alive, and so their ids apart
        callers = Counter(map(id, results))
        for outcome, result in zip(items, results, strict=True):
            if isinstance(result, Exception):
                outcome.error = result if callers[id(result)] == 1 else self._share(result)
            else:
                outcome.value = result

    def _share(self, error: BaseException) -> BaseException:
        """A copy for one caller, which holds nothing of the others' items."""
        name = innermost(self.step).name
        copy = without_data(error, f"<left out, as {name} had other callers' items too>")
        vars(copy)["__notes__"] = [_SHARED]
        if (in_doubt := is_in_doubt(error)) != is_in_doubt(copy):
            vars(copy)["in_doubt"] = in_doubt
        return copy

    def extra_repr(self) -> str:
        return f"max_size={self.max_size}, max_wait={self.max_wait:g}"
