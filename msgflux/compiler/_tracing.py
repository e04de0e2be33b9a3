"""Decides how one kind of call runs: checks the function, and if it is safe, traces it."""

import linecache
import traceback
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeGuard

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import (
    GradBlock,
    RandomStream,
    Trace,
    as_tensor,
    check_unspent,
    is_changed,
    leaves_of,
    map_leaves,
    next_key,
    own_stream,
)
from msgflux.basics.internal import is_internal
from msgflux.bridge.internal import setting
from msgflux.compiler._allowed import is_constant, is_named_tuple
from msgflux.compiler._check import Check, Place, Unsafe
from msgflux.compiler._facts import Facts
from msgflux.compiler._passes import fingerprint
from msgflux.compiler._program import Input, Program
from msgflux.nn import Module
from msgflux.nn.internal import Args, Kwargs
from msgflux.runtime.internal import isolated

TENSOR = object()  # marks where a tensor goes in a result


class Plan(NamedTuple):
    """How calls with one signature run, for as long as the facts hold.

    Attributes:
        program: What computes the result's tensors. With none, the function itself runs.
        result: The function's result, with `TENSOR` in the place of each tensor.
        reason: Why there is no program.
    """

    facts: Facts
    program: Program | None = None
    result: object = None
    reason: str = ""


def is_input(value: object) -> TypeGuard[Input]:
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "fiub"
    return isinstance(value, Tensor)


def signature_of(values: Iterable[object], inputs: list[Input], fixed: list[object]) -> Hashable:
    """What a trace may depend on. Arrays go to `inputs`, in the order of `map_leaves`."""
    parts: list[Hashable] = []
    for value in values:
        if is_input(value):
            if isinstance(value, Tensor):
                check_unspent(value)
            inputs.append(value)
            parts.append((value.shape, value.dtype, isinstance(value, Tensor)))
        elif type(value) is dict:
            parts.append((dict, signature_of([*value, *value.values()], inputs, fixed)))
        elif type(value) in (list, tuple) or is_named_tuple(type(value)):
            fixed.append(type(value))
            parts.append((type(value), signature_of(value, inputs, fixed)))  # type: ignore[arg-type]
        else:
            fixed.append(value)
            parts.append(fingerprint(value))
    return tuple(parts)


def make_plan(step: Module, args: Args, kwargs: Kwargs) -> Plan:
    check, inputs, fixed = Check(), list[Input](), list[object]()
    signature_of((args, kwargs), inputs, fixed)
    check.facts.note_all(fixed.__iter__)  # the signature holds only their ids
    try:
        check.run([step, *fixed])
    except Exception as error:
        return Plan(check.facts, reason=_reason(error, check.place))
    try:
        return Plan(check.facts, *_trace(step, args, kwargs, inputs))
    except Exception as error:
        if not check.facts.hold():
            raise  # it may have changed something, which must not happen again
        frames = traceback.walk_tb(error.__traceback__)
        places = [(at.f_code.co_filename, line) for at, line in frames if not is_internal(at)]
        return Plan(check.facts, reason=_reason(error, places[-1] if places else None))


def _trace(step: Module, args: Args, kwargs: Kwargs, inputs: list[Input]) -> tuple[Program, object]:
    trace, keys = Trace(abstract=True), [next_key() for _ in inputs]
    supply, outputs = iter(keys), list[Hashable]()

    def enter(leaf: object) -> object:
        return trace.placeholder(leaf, next(supply)) if is_input(leaf) else leaf

    def leave(leaf: object) -> object:
        if is_input(leaf):
            outputs.append(trace.output_key(as_tensor(leaf)))
            return TENSOR
        if not is_constant(leaf):
            raise Unsafe(f"returns a {type(leaf).__name__}")
        return leaf

    # No observer sees the trace, and it draws no numbers that a call would have got.
    unused = RandomStream((0, ()))
    with isolated(), setting(own_stream, unused), GradBlock(record=True, stage=trace):
        given = map_leaves(enter, (args, kwargs))
        before = fingerprint(given)
        result = map_leaves(leave, step(*given[0], **given[1]))
    tensors = (leaf for leaf in leaves_of(given) if isinstance(leaf, Tensor))
    if fingerprint(given) != before or any(map(is_changed, tensors)):
        raise Unsafe("changes an argument")
    if not outputs:
        raise Unsafe("returns no array")
    borrowed = [not isinstance(value, Tensor) for value in inputs]
    return Program(step.name, trace, keys, outputs, borrowed), result


def _reason(error: Exception, place: Place | None) -> str:
    what = error if isinstance(error, Unsafe) else f"cannot be traced: {str(error).rstrip('.')}"
    line = f"\n{place[0]}:{place[1]}: {linecache.getline(*place).strip()}" if place else ""
    return f"{what}.{line}".removesuffix(": ")
