"""Finds the program that fits a call, or traces a new one."""

import copy
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import (
    GradBlock,
    Trace,
    as_tensor,
    grad_scope,
    leaves_of,
    map_leaves,
    next_key,
)
from msgflux.compiler._guards import SCALARS, Guards
from msgflux.compiler._passes import fingerprint
from msgflux.compiler._program import Input, Program
from msgflux.compiler._tracing import watching
from msgflux.errors import UsageError

MAX_SIGNATURES = 32
MAX_STATES = 4  # for each signature: training and evaluation, say

_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]
_TENSOR = object()  # marks where a tensor goes in a result


class _Plan(NamedTuple):
    """What to do for one signature.

    Attributes:
        holds: Whether the state that the trace read is still the same.
        statics: The fixed arguments. They are kept alive, since the signature may hold their ids.
        result: The function's result, with `_TENSOR` in the place of each tensor.
        program: What computes those tensors. With none, the function itself runs.
    """

    holds: Callable[[], bool]
    statics: object = None
    result: object = None
    program: Program | None = None


def _is_input(value: object) -> TypeGuard[Input]:
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "fiub"
    return isinstance(value, Tensor)


def _lift(value: object) -> object:
    return as_tensor(value) if _is_input(value) else value


def _describe(values: Iterable[object], inputs: list[Input]) -> tuple[Hashable, ...]:
    """What a trace may depend on. The arrays go to `inputs`, in the order of `map_leaves`."""
    parts: list[Hashable] = []
    for value in values:
        if _is_input(value):
            inputs.append(value)
            parts.append((value.shape, value.dtype, isinstance(value, Tensor)))
        elif isinstance(value, dict):
            parts.append((dict, fingerprint(list(value)), _describe(value.values(), inputs)))
        elif isinstance(value, list | tuple):
            parts.append((type(value), _describe(value, inputs)))
        else:
            parts.append(fingerprint(value))
    return tuple(parts)


def _signature(args: _Args, kwargs: _Kwargs) -> tuple[Hashable, list[Input]]:
    inputs: list[Input] = []
    return (_describe((*args, *kwargs.values()), inputs), *kwargs), inputs


class Cache:
    """The programs of one function, by its arguments' shapes and by the state that it reads.

    Args:
        function: The function to trace.
        name: What nodes and errors call the function.
    """

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self._name = function, name
        self._plans: dict[Hashable, tuple[_Plan, ...]] = {}
        self._lock = threading.Lock()
        self._misses = 0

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
        self, signature: Hashable, inputs: Sequence[Input], args: _Args, kwargs: _Kwargs
    ) -> _Plan:
        plan, guards = self._trace(inputs, args, kwargs)
        kept, holds = plan, plan.holds()
        # Once, another thread may have changed the state. Twice, it is the function that does.
        self._misses = 0 if holds else self._misses + 1
        if guards.drew() or self._misses > 1:
            guards.forget()
            kept, holds = _Plan(guards.guard(), plan.statics, plan.result), True
        if holds:
            with self._lock:
                older = self._plans.pop(signature, ())
                self._plans[signature] = (kept, *older)[:MAX_STATES]
                if len(self._plans) > MAX_SIGNATURES:
                    del self._plans[next(iter(self._plans))]
        return plan

    def _trace(self, inputs: Sequence[Input], args: _Args, kwargs: _Kwargs) -> tuple[_Plan, Guards]:
        trace, keys = Trace(abstract=True), [next_key() for _ in inputs]
        supply = iter(keys)
        statics = map_leaves(lambda leaf: None if _is_input(leaf) else leaf, (args, kwargs))
        outputs: list[Hashable] = []

        def enter(leaf: object) -> object:
            return trace.placeholder(leaf, next(supply)) if _is_input(leaf) else leaf

        def leave(leaf: object) -> object:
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
        with watching() as guards:
            guards.add((self._function, *leaves_of(statics)))
            if not guards.eager:
                with GradBlock(record=True, stage=trace):
                    args, kwargs = map_leaves(enter, (args, kwargs))
                    result = map_leaves(leave, self._function(*args, **kwargs))
        if guards.eager or not outputs:
            return _Plan(guards.guard(), statics), guards
        borrowed = [not isinstance(value, Tensor) for value in inputs]
        program = Program(self._name, trace, keys, outputs, borrowed)
        return _Plan(guards.guard(), statics, result, program), guards
