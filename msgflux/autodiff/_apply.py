"""The one gate that every operation on tensors passes: run it or put it off, and record it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from msgflux.autodiff._node import UNTRACKED, GradNode, Slot, Source, next_key
from msgflux.autodiff._pending import Deferred, Pending, is_placeholder, resolve
from msgflux.autodiff._scope import GradScope, grad_scope
from msgflux.autodiff._tensor import Tensor, check_real, own_array, wrap
from msgflux.errors import GradientError, MsgfluxError, ShapeError
from msgflux.runtime.internal import call_cell, current_call

if TYPE_CHECKING:
    from msgflux.autodiff._operator import Operator

NO_PARAMS: Mapping[str, Any] = {}
_scope, _call, _new = grad_scope.get, call_cell.get, object.__new__
_NUMBERS = (float, int, bool)  # left as they are, so that they take their partner's dtype


def apply(
    primitive: Operator, operands: Sequence[Any], params: Mapping[str, Any], output: Any = None
) -> Any:
    """Apply a primitive. With no tensor among the operands, that is just its forward function.

    Rules rely on that: the same rule runs on arrays for a first derivative, and on tensors when
    the derivative is itself recorded. `output` is the result, where the caller already has it.
    """
    scope = _scope()
    stage = scope.stage
    if stage is not None:
        operands = [stage.admit(one) if isinstance(one, Tensor) else one for one in operands]
    values: list[Any] = []
    sources: list[Source | None] = []
    others: tuple[int, ...] = ()  # the places of the operands that are no tensors
    pending = False
    for operand in operands:
        if isinstance(operand, Tensor):
            values.append(value := operand._data)
            sources.append(operand._source)
            if type(value) is Pending:
                pending = True
        else:
            others += (len(values),)
            values.append(operand)
            sources.append(None)
    if len(others) == len(values):
        return primitive._forward(*operands, **params) if output is None else output

    tracked = primitive._differentiable and not scope.paused and any(sources)
    deferred = pending and any(map(is_placeholder, values))
    if stage is not None and (stage.is_trace or (output is None and not primitive._immediate)):
        deferred = True
    for index in others:
        value = values[index]
        if type(value) is ndarray and value.flags.forc:
            if value.dtype.kind not in "fiub":
                check_real(value)
            # The caller may change its array before the operation, or its backward rule, runs.
            if deferred or primitive._foreign or (tracked and scope.recording is not None):
                values[index] = value.copy("K")
        elif type(value) not in _NUMBERS:
            values[index] = own_array(value)

    if deferred:
        output = _defer(primitive, values, params)
        if stage is not None:
            flows = [tracked and source is not None for source in sources]
            stage.add(primitive, values, flows, params, _each(primitive, output))
    else:
        if pending:
            values = [resolve(value) for value in values]
        try:
            if output is None:
                forward = primitive._forward
                output = forward(*values, **params) if params else forward(*values)
        except ValueError:
            if not primitive._immediate:
                infer(primitive, values, params)  # a shape rule explains a mismatch better
            raise
    return result_of(primitive, values, params, sources if tracked else None, output, scope)


def result_of(
    primitive: Operator,
    values: Sequence[Any],
    params: Mapping[str, Any],
    sources: Sequence[Source | None] | None,
    output: Any,
    scope: GradScope,
) -> Any:
    """Make tensors of an operation's output, and record it if it has `sources`."""
    source: Source | None = None
    if sources is not None and not scope.paused:
        recording = scope.recording
        if recording is None or not recording.open:
            source = UNTRACKED
        elif UNTRACKED in sources:
            raise untracked(f"An operand of {primitive.name}{place()}")
        else:
            source = node = _new(GradNode)  # filled in here, which saves a call on every operation
            node._key = next_key()
            node._inputs = sources
            node._recording = recording
            node._primitive = primitive
            node._values = values
            node._params = params
            node._output = output
            call = _call()[0]
            node._call_id = None if call is None else call.id
            node._slot_keys = () if primitive.outputs == 1 else tuple([next_key() for _ in output])
    if primitive.outputs != 1:
        return tuple(
            wrap(value, slot_source(source, slot) if value.dtype.kind == "f" else None)
            for slot, value in enumerate(output)
        )
    result = _new(Tensor)
    result._data = output
    result._source = source if source is None or output.dtype.kind == "f" else None
    return result


def slot_source(source: Source | None, slot: int) -> Source | None:
    return Slot(source, slot) if isinstance(source, GradNode) else source


def _each(primitive: Operator, output: Any) -> Sequence[Any]:
    return (output,) if primitive.outputs == 1 else output


def infer(primitive: Operator, values: Sequence[Any], params: Mapping[str, Any]) -> Sequence[Any]:
    """The shape and dtype of each output."""
    try:
        return _each(primitive, primitive._shape(*values, **params))
    except ValueError as error:
        if isinstance(error, MsgfluxError | np.linalg.LinAlgError | np.exceptions.AxisError):
            raise
        shapes = ", ".join(str(getattr(value, "shape", ())) for value in values)
        raise ShapeError(
            f"{primitive.name} cannot take shapes {shapes}{place()}: {error}"
        ) from None


def _defer(primitive: Operator, values: Sequence[Any], params: Mapping[str, Any]) -> Any:
    specs = infer(primitive, values, params)
    operation = None if any(map(is_placeholder, values)) else Deferred(primitive, values, params)
    outputs = [Pending(shape, dtype, operation, slot) for slot, (shape, dtype) in enumerate(specs)]
    return outputs[0] if primitive.outputs == 1 else tuple(outputs)


def untracked(what: str) -> GradientError:
    return GradientError(
        f"{what} was computed from a parameter outside any gradient tape, so its gradient would "
        "be lost. Compute it inside `with mf.Tape(grad=True):` (in a thread of your own, through "
        "contextvars.copy_context().run). If it is meant as a constant, call detach() on it or "
        "compute it under mf.no_grad()."
    )


def place() -> str:
    """Where in the pipeline this is, for an error, if anyone is keeping track."""
    call = current_call()
    if call is None:
        return ""
    return f" in {call.name} at {call.path!r}" if call.path else f" in {call.name}"
