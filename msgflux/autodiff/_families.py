"""The kinds of built-in operation. Within a kind, one rule gives both modes and every order."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np

from msgflux.autodiff._apply import apply
from msgflux.autodiff._operator import Operator
from msgflux.autodiff._pending import Pending
from msgflux.autodiff._tensor import Tensor, Value
from msgflux.autodiff._tensor_base import make_view
from msgflux.autodiff._types import Array, DType, Params, Rule, Shape, ShapeAndDType, Shaped, Wanted


def shape_of(value: Shaped | float) -> Shape:
    """The shape of an operand, which may be a Python number."""
    return getattr(value, "shape", ())


def dtype_of(value: Shaped | float) -> DType:
    return value.dtype if hasattr(value, "dtype") else np.result_type(value)


def stand_in(value: Shaped) -> Array:
    """An array with a value's shape and dtype that takes no memory, for shape rules."""
    return np.broadcast_to(np.zeros((), value.dtype), value.shape)


def broadcast_shape(forward: Rule) -> Rule:
    """The shape rule of a function that works element by element."""

    def shape(*values: Shaped | float, **params: object) -> ShapeAndDType:
        empty = [np.empty(0, x.dtype) if hasattr(x, "dtype") else x for x in values]
        return np.broadcast_shapes(*map(shape_of, values)), forward(*empty, **params).dtype

    return shape


def sum_present(terms: Sequence[Any]) -> Any:
    """The sum of the terms that are not `None`, or `None`."""
    present = [term for term in terms if term is not None]
    return functools.reduce(operator.add, present) if present else None


class Builtin(Operator):
    """An operation of this library. Called with no tensor, it gives plain arrays."""

    @overload
    def __call__(self, first: Tensor, /, *others: object, **params: object) -> Tensor: ...

    @overload
    def __call__(self, /, *operands: object, **params: object) -> Any: ...

    def __call__(self, /, *operands: object, **params: object) -> Any:
        return apply(self, operands, params)


class Constant(Builtin):
    """An operation through which no gradient flows, such as a comparison."""

    _differentiable = False

    def __init__(
        self, name: str, forward: Rule, shape: Rule | None = None, outputs: int = 1
    ) -> None:
        super().__init__(name, forward, shape or broadcast_shape(forward))
        self.outputs = outputs


class Elementwise(Builtin):
    """An operation whose Jacobian is diagonal, so that it equals its own transpose.

    Args:
        partials: For each operand, `lambda g, out, *operands, **params`: `g` times the partial
            derivative. `None` where no gradient flows.
        linear: `"jointly"` as in a sum, `"each"` as in a product, `"first"` as in a quotient.
    """

    def __init__(
        self,
        name: str,
        forward: Rule,
        *partials: Rule | None,
        linear: Literal["jointly", "each", "first"] | None = None,
    ) -> None:
        super().__init__(name, forward, broadcast_shape(forward))
        self._partials = partials
        self._linear = linear

    def _push(
        self, tangents: Sequence[Value | None], output: Value, values: Sequence[Any], params: Params
    ) -> Any:
        return sum_present(
            [
                partial(tangent, output, *values, **params)
                for partial, tangent in zip(self._partials, tangents, strict=True)
                if partial is not None and tangent is not None
            ]
        )

    def _pull(
        self, cotangent: Value, output: Value, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Value | None]:
        parts: list[Value | None] = []
        for index, partial in enumerate(self._partials):
            if partial is None or not wanted[index]:
                parts.append(None)
            else:
                parts.append(partial(cotangent, output, *values, **params))
        return parts

    def _is_linear(self, values: Sequence[Any], wanted: Wanted) -> bool:
        if self._linear == "jointly":
            # Adding a constant is affine. Zeros pass, as do the NaNs that 0 * inf makes of them.
            fixed = zip(values, wanted, self._partials, strict=True)
            return not any(partial and not want and is_nonzero(x) for x, want, partial in fixed)
        count = sum(map(bool, wanted))
        return count == 1 and (
            self._linear == "each" or (self._linear == "first" and bool(wanted[0]))
        )


def is_nonzero(value: Any) -> bool:
    data = value._data if isinstance(value, Tensor) else value
    return type(data) is not Pending and bool(np.any((data != 0) & (data == data)))


class Multilinear(Builtin):
    """An operation that is linear in each operand alone, such as a matrix product.

    Args:
        transpose: `lambda index, g, *operands, **params`: the cotangent of the operand at that
            index, of which it may read only the shape and dtype.
    """

    def __init__(self, name: str, forward: Rule, shape: Rule, transpose: Rule) -> None:
        super().__init__(name, forward, shape)
        self._transpose = transpose

    def _push(
        self, tangents: Sequence[Value | None], output: Value, values: Sequence[Any], params: Params
    ) -> Any:
        return sum_present(
            [
                self(*values[:index], tangent, *values[index + 1 :], **params)
                for index, tangent in enumerate(tangents)
                if tangent is not None
            ]
        )

    def _pull(
        self, cotangent: Value, output: Value, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Value | None]:
        return [
            self._transpose(index, cotangent, *values, **params) if want else None
            for index, want in enumerate(wanted)
        ]

    def _is_linear(self, values: Sequence[Any], wanted: Wanted) -> bool:
        return sum(map(bool, wanted)) == 1


class Linear(Multilinear):
    """An operation that is linear in its first operand. Any others are indices.

    Args:
        transpose: `lambda g, x, *indices, **params`. It may read only `x`'s shape and dtype.
    """

    def _pull(
        self, cotangent: Value, output: Value, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Value | None]:
        return (self._transpose(cotangent, *values, **params),)


class Viewing(Linear):
    """A linear operation whose result is a view in NumPy, unless it is given arrays of indices."""

    @overload
    def __call__(self, first: Tensor, /, *others: object, **params: object) -> Tensor: ...

    @overload
    def __call__(self, /, *operands: object, **params: object) -> Any: ...

    def __call__(self, /, *operands: object, **params: object) -> Any:
        result = apply(self, operands, params)
        if len(operands) == 1 and isinstance(operands[0], Tensor):
            make_view(result, operands[0], functools.partial(self._forward, **params))
        return result


class Fused(Builtin):
    """An operation with its rules written out, for speed. Only its first operand has a gradient.

    Args:
        push: `lambda dx, out, *operands, **params`: the tangent of the output.
        pull: `lambda g, out, *operands, **params`: the cotangent of the first operand. Leave it out
            if the Jacobian is symmetric, so that `push` carries cotangents too.
    """

    def __init__(
        self, name: str, forward: Rule, shape: Rule, push: Rule, pull: Rule | None = None
    ) -> None:
        super().__init__(name, forward, shape)
        self._push_rule = push
        self._pull_rule = pull or push

    def _push(
        self, tangents: Sequence[Value | None], output: Value, values: Sequence[Any], params: Params
    ) -> Any:
        return self._push_rule(tangents[0], output, *values, **params)

    def _pull(
        self, cotangent: Value, output: Value, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Value | None]:
        return (self._pull_rule(cotangent, output, *values, **params),)
