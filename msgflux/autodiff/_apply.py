"""Every operation on tensors passes through `apply`, which runs or defers it, and records it."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy import ndarray

from msgflux.autodiff._messages import call_location, untracked
from msgflux.autodiff._node import UNTRACKED, Source, new_node, slot_source
from msgflux.autodiff._operator import Operator
from msgflux.autodiff._pending import Data, Deferred, Pending, is_placeholder, resolve
from msgflux.autodiff._scope import GradBlock, Staged, grad_scope
from msgflux.autodiff._tensor import Tensor, check_real, own_array, wrap
from msgflux.autodiff._tensor_base import check_unspent
from msgflux.autodiff._types import Params
from msgflux.errors import MsgfluxError, ShapeError

_NUMBERS = (float, int, bool)  # left as they are, so that they take their partner's dtype


def apply(primitive: Operator, operands: Sequence[Any], params: Params, output: Any = None) -> Any:
    """Apply a primitive. With no tensor among the operands, that is just its forward function.

    Rules rely on that: the same rule runs on arrays for a first derivative, and on tensors when
    the derivative is itself recorded. `output` is the result, where the caller already has it.
    """
    scope = grad_scope.get()
    stage = scope.stage
    if stage is not None:
        operands = [one._staged() if isinstance(one, Tensor) else one for one in operands]
    values: list[Any] = []
    sources: list[Source | None] = []
    others: tuple[int, ...] = ()  # the positions of the operands that are no tensors
    pending = False
    for operand in operands:
        if isinstance(operand, Tensor):
            if operand._view is not None:
                check_unspent(operand)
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
            flows = list(map(bool, sources)) if tracked else [False] * len(sources)
            stage.add(Staged(primitive, values, flows, params, primitive._each(output)))
    else:
        if pending:
            values = list(map(resolve, values))
        try:
            if output is None:
                output = primitive._forward(*values, **params)
        except ValueError:
            if not primitive._immediate:
                infer(primitive, values, params)  # a shape rule explains a mismatch better
            raise

    source: Source | None = None
    if tracked:
        recording = scope.recording
        if recording is None or not recording.open:
            source = UNTRACKED
        elif UNTRACKED in sources:
            raise untracked(f"An operand of {primitive.name}{call_location()}")
        else:
            source = new_node(primitive, values, params, output, sources, recording)
    if primitive.outputs == 1:
        return wrap(output, source if source is None or output.dtype.kind == "f" else None)
    return _wrap_each(output, source)


def _wrap_each(outputs: Sequence[Data], source: Source | None) -> tuple[Tensor, ...]:
    return tuple(
        wrap(value, slot_source(source, slot) if value.dtype.kind == "f" else None)
        for slot, value in enumerate(outputs)
    )


def infer(primitive: Operator, values: Sequence[Any], params: Params) -> Sequence[Any]:
    """The shape and dtype of each output."""
    try:
        return primitive._each(primitive._shape(*values, **params))
    except ValueError as error:
        if isinstance(error, MsgfluxError | np.linalg.LinAlgError | np.exceptions.AxisError):
            raise
        shapes = ", ".join(str(getattr(value, "shape", ())) for value in values)
        raise ShapeError(
            f"{primitive.name} cannot take shapes {shapes}{call_location()}: {error}"
        ) from None


def _defer(primitive: Operator, values: Sequence[Any], params: Params) -> Any:
    specs = infer(primitive, values, params)
    operation = None
    if not any(map(is_placeholder, values)):
        # Users' code may close over a recorded tensor. That must raise, even after the tape ends.
        guarded = primitive._foreign and grad_scope.get().recording is not None
        context = partial(GradBlock, record=True) if guarded else nullcontext
        operation = Deferred(primitive, values, params, context)
    outputs = [Pending(shape, dtype, operation, slot) for slot, (shape, dtype) in enumerate(specs)]
    return primitive._packed(outputs)
