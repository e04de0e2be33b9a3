"""The one gate that every operation on tensors passes: run it or put it off, and record it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from msgflux.autodiff._node import UNTRACKED, GradNode, Slot, Source, next_key
from msgflux.autodiff._pending import Deferred, Pending, is_placeholder, resolve
from msgflux.autodiff._scope import Scope, current_scope
from msgflux.autodiff._tensor import Tensor, check_real, own_array, wrap
from msgflux.errors import GradientError, MsgfluxError, ShapeError
from msgflux.runtime._call import current_call

if TYPE_CHECKING:
    from msgflux.autodiff._operator import Operator

_NUMBERS = (float, int, bool)  # left as they are, so that they take their partner's dtype


def apply(
    primitive: Operator, operands: Sequence[Any], params: Mapping[str, Any], output: Any = None
) -> Any:
    """Apply a primitive. With no tensor among the operands, that is just its forward function.

    Rules rely on that: the same rule runs on arrays for a first derivative, and on tensors when
    the derivative is itself recorded. `output` is the result, where the caller already has it.
    """
    for operand in operands:
        if isinstance(operand, Tensor):
            break
    else:
        return primitive._forward(*operands, **params) if output is None else output

    scope = current_scope.get()
    stage = scope.stage
    values: list[Any] = []
    sources: list[Source | None] = []
    tracked = pending = borrowed = False
    for operand in operands:
        source = None
        if isinstance(operand, Tensor):
            if stage is not None:
                operand = stage.admit(operand)
            value, source = operand._data, operand._source
            tracked = tracked or source is not None
            pending = pending or type(value) is Pending
        elif type(operand) in _NUMBERS:
            value = operand
        elif type(operand) is np.ndarray and operand.flags.forc:
            value, borrowed = check_real(operand), True
        else:
            value = own_array(operand)
        values.append(value)
        sources.append(source)

    tracked = tracked and primitive._differentiable and not scope.paused
    deferred = pending and any(map(is_placeholder, values))
    if stage is not None and (stage.is_trace or (output is None and not primitive._immediate)):
        deferred = True
    if borrowed and (deferred or primitive._foreign or (tracked and scope.recording is not None)):
        # The caller may change its array before the operation, or its backward rule, runs.
        values = [
            value.copy("K") if value is operand and type(value) is np.ndarray else value
            for value, operand in zip(values, operands, strict=True)
        ]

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
                output = primitive._forward(*values, **params)
        except ValueError:
            if not primitive._immediate:
                infer(primitive, values, params)  # a shape rule explains a mismatch better
            raise

    source = _record(primitive, values, params, sources, output, scope) if tracked else None
    if primitive.outputs == 1:
        return wrap(output, source if source is None or output.dtype.kind == "f" else None)
    return tuple(
        wrap(value, slot_source(source, slot) if value.dtype.kind == "f" else None)
        for slot, value in enumerate(output)
    )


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


def _record(
    primitive: Operator,
    values: Sequence[Any],
    params: Mapping[str, Any],
    sources: Sequence[Source | None],
    output: Any,
    scope: Scope,
) -> Source:
    recording = scope.recording
    if recording is None or not recording.open:
        return UNTRACKED
    if UNTRACKED in sources:
        raise untracked(f"An operand of {primitive.name}{place()}")
    call = current_call()
    call_id = None if call is None else call.id
    node = GradNode(primitive, values, params, sources, output, recording, call_id)
    if primitive.outputs != 1:
        node._slot_keys = tuple(next_key() for _ in output)
    return node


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
