"""Finds the program that fits a call, or traces a new one."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import (
    Block,
    Trace,
    as_tensor,
    grad_scope,
    leaves_of,
    map_leaves,
    next_key,
)
from msgflux.compiler._guards import SCALARS, Guards
from msgflux.compiler._passes import fingerprint
from msgflux.compiler._program import Program
from msgflux.compiler._source import Kernels, Writer, as_tuple
from msgflux.errors import UsageError

MAX_SIGNATURES = 32
MAX_STATES = 4  # for each signature: training and evaluation, say

_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]
_Shortcut = Callable[[_Args], Tensor | None]
_TENSOR = object()  # marks where a tensor goes in a result


class _Plan:
    """What to do for one signature, while `holds()`. With no program, the function itself runs.

    It keeps the fixed arguments alive, since the signature may hold their ids.
    """

    def __init__(
        self,
        holds: Callable[[], bool],
        statics: Any = None,
        result: Any = None,
        program: Program | None = None,
    ) -> None:
        self.holds, self.statics, self.result, self.program = holds, statics, result, program
        self.shortcut: _Shortcut | None = None


def _shortcut(holds: Callable[[], bool], program: Program, args: _Args) -> _Shortcut:
    """`Cache.call` for arrays like these, outside gradient tapes. For all else it gives `None`."""
    writer = Writer(get_scope=grad_scope.get, holds=holds, run=program.run)
    names = [f"x{index}" for index in range(len(args))]
    tests = [
        f"type({x}) is {writer.refer(type(arg))} and {x}.shape == {writer.refer(arg.shape)} "
        f"and {x}.dtype is {writer.refer(arg.dtype)}"
        for x, arg in zip(names, args, strict=True)
    ]
    writer.lines += [
        "scope = get_scope()",
        f"if len(args) == {len(args)} and scope.recording is None and scope.stage is None:",
        f"    {as_tuple(names)} = args",
        f"    if {' and '.join([*tests, 'holds()'])}:",
        f"        return run({', '.join(['scope.paused', *names])})[0]",
    ]
    return writer.define("shortcut", ["args"]).function


def _is_input(value: Any) -> bool:
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "fiub"
    return isinstance(value, Tensor)


def _lift(value: Any) -> Any:
    return as_tensor(value) if _is_input(value) else value


def _describe(value: Any, inputs: list[Any]) -> Hashable:
    """What the trace may depend on. The arrays go to `inputs`, in the order of `map_leaves`."""
    if _is_input(value):
        inputs.append(value)
        return value.shape, value.dtype, isinstance(value, Tensor)
    if isinstance(value, dict):
        return dict, *[(fingerprint(key), _describe(item, inputs)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), *[_describe(item, inputs) for item in value]
    return fingerprint(value)


def _signature(args: _Args, kwargs: _Kwargs) -> tuple[Hashable, Sequence[Any]]:
    if not kwargs:
        # The usual call. An array of text or objects is never found this way: see `Cache._plan`.
        flat: tuple[Any, ...] = ()
        for value in args:
            if type(value) is np.ndarray:
                flat += (value.shape, value.dtype, False)
            elif isinstance(value, Tensor):
                flat += (value._data.shape, value._data.dtype, True)
            else:
                break
        else:
            return flat, args
    inputs: list[Any] = []
    return _describe((args, kwargs), inputs), inputs


class Cache:
    """The programs of one function, by its arguments' shapes and by the state that it reads.

    Args:
        function: What to trace.
        name: For nodes and errors.
        watching: Makes the block in which a trace runs. The block gives a `Guards`, and may end the
            trace early, once it has set `eager`.
        kernels: As for `generate`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        watching: Callable[[], AbstractContextManager[Guards]],
        kernels: Kernels,
    ) -> None:
        self._function, self._name, self._watching = function, name, watching
        self._kernels = kernels
        self._plans: dict[Hashable, tuple[_Plan, ...]] = {}
        self._lock = threading.Lock()
        self._misses = 0
        self.shortcut: _Shortcut = lambda args: None  # for a call like the last one

    def call(self, args: _Args, kwargs: _Kwargs) -> Any:
        scope = grad_scope.get()
        if scope.stage is not None and scope.stage.is_trace:
            return self._function(*args, **kwargs)  # it becomes part of the enclosing graph
        signature, inputs = _signature(args, kwargs)
        seeds = None
        for plan in self._plans.get(signature, ()):
            if plan.holds():
                program = plan.program
                break
        else:
            plan = self._plan(signature, inputs, args, kwargs)
            program = plan.program
            seeds = program.first_seeds if program else None
        if program is None:
            if plan.result is not None:  # an earlier call gave tensors, so this one must too
                args, kwargs = map_leaves(_lift, (args, kwargs))
            return self._function(*args, **kwargs)
        if scope.recording is None and scope.stage is None and seeds is None:
            outputs = program.run(scope.paused, *inputs)
            if inputs is args and plan.result is _TENSOR:
                self.shortcut = plan.shortcut = plan.shortcut or _shortcut(
                    plan.holds, program, args
                )
        else:
            outputs = program.record(inputs, seeds)
        if plan.result is _TENSOR:
            return outputs[0]
        supply = iter(outputs)
        return map_leaves(lambda x: next(supply) if x is _TENSOR else copy.copy(x), plan.result)

    def program(self, args: _Args, kwargs: _Kwargs) -> Program | None:
        """What such a call would run, or `None` if it would run eagerly."""
        signature, inputs = _signature(args, kwargs)
        known = (plan for plan in self._plans.get(signature, ()) if plan.holds())
        return (next(known, None) or self._plan(signature, inputs, args, kwargs)).program

    def _plan(
        self, signature: Hashable, inputs: Sequence[Any], args: _Args, kwargs: _Kwargs
    ) -> _Plan:
        if not all(map(_is_input, inputs)):
            return _Plan(lambda: False)
        plan, watch = self._trace(inputs, args, kwargs)
        kept, holds = plan, plan.holds()
        # Once, another thread may have changed the state. Twice, it is the function that does.
        self._misses = 0 if holds else self._misses + 1
        if watch.drew() or self._misses > 1:
            watch.forget()
            kept, holds = _Plan(watch.guard(), plan.statics, plan.result), True
        if holds:
            with self._lock:
                older = self._plans.pop(signature, ())
                self._plans[signature] = (kept, *older)[:MAX_STATES]
                if len(self._plans) > MAX_SIGNATURES:
                    del self._plans[next(iter(self._plans))]
        return plan

    def _trace(self, inputs: Sequence[Any], args: _Args, kwargs: _Kwargs) -> tuple[_Plan, Guards]:
        trace, keys = Trace(abstract=True), [next_key() for _ in inputs]
        supply = iter(keys)
        statics = map_leaves(lambda leaf: None if _is_input(leaf) else leaf, (args, kwargs))
        outputs: list[Hashable] = []

        def enter(leaf: Any) -> Any:
            return trace.placeholder(leaf, next(supply)) if _is_input(leaf) else leaf

        def leave(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                outputs.append(trace.output_key(leaf))
                return _TENSOR
            if not isinstance(leaf, (*SCALARS, np.ndarray)):
                raise UsageError(
                    f"{self._name} returned a {type(leaf).__name__}, which compiled code cannot "
                    "build. Return tensors, alone or in tuples, lists and dicts."
                )
            return copy.copy(leaf)

        result = None
        with self._watching() as watch:
            watch.add((self._function, *leaves_of(statics)))
            if not watch.eager:
                with Block(record=True, stage=trace):
                    args, kwargs = map_leaves(enter, (args, kwargs))
                    result = map_leaves(leave, self._function(*args, **kwargs))
        if watch.eager or not outputs:
            return _Plan(watch.guard(), statics), watch
        borrowed = [not isinstance(value, Tensor) for value in inputs]
        program = Program(self._name, trace, keys, outputs, borrowed, self._kernels)
        return _Plan(watch.guard(), statics, result, program), watch
