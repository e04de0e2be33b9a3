"""A tensor's operators and array methods. Each is a NumPy function under another name."""

from __future__ import annotations

import operator
from collections.abc import Callable
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np

from msgflux.autodiff._dispatch import FUNCTIONS, SHORTCUTS, call_function

if TYPE_CHECKING:
    from msgflux.autodiff._tensor import Tensor

_Binary = Callable[[Any, Any], "Tensor"]


def _unary(ufunc: Any) -> Callable[[Any], Tensor]:
    return lambda self: SHORTCUTS[ufunc](self)


def _binary(ufunc: Any) -> tuple[_Binary, _Binary]:
    """The operator, and its reflection."""
    return (
        lambda self, other: SHORTCUTS[ufunc](self, other),
        lambda self, other: SHORTCUTS[ufunc](other, self),
    )


def _equality(ufunc: Any) -> Callable[[Any, Any], Any]:
    def compare(self: Any, other: Any) -> Any:
        numeric = (ArrayMethods, np.ndarray, np.bool_, Number, list, tuple)
        return SHORTCUTS[ufunc](self, other) if isinstance(other, numeric) else NotImplemented

    return compare


def _method(function: Any) -> Callable[..., Tensor]:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return call_function(function, (self, *args), kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"`np.{function.__name__}` of this tensor."
    return method


class _Selection:
    """The elements `t.at[index]`."""

    __slots__ = ("_index", "_tensor")

    def __init__(self, tensor: ArrayMethods, index: Any) -> None:
        self._tensor = tensor
        self._index = index

    def set(self, values: Any) -> Tensor:
        """A new tensor with `values` there. Of two values for one place, the last is kept."""
        return FUNCTIONS[operator.setitem](self._tensor, self._index, values)  # type: ignore[no-any-return]

    def add(self, values: Any) -> Tensor:
        """A new tensor with `values` added there, once for each time that a place is named."""
        return FUNCTIONS[operator.iadd](self._tensor, self._index, values)  # type: ignore[no-any-return]


class _Selector:
    __slots__ = ("_tensor",)

    def __init__(self, tensor: ArrayMethods) -> None:
        self._tensor = tensor

    def __getitem__(self, index: Any) -> _Selection:
        return _Selection(self._tensor, index)


class ArrayMethods:
    __slots__ = ()

    __neg__ = _unary(np.negative)
    __pos__ = _unary(np.positive)
    __abs__ = _unary(np.absolute)
    __invert__ = _unary(np.invert)
    __add__, __radd__ = _binary(np.add)
    __sub__, __rsub__ = _binary(np.subtract)
    __mul__, __rmul__ = _binary(np.multiply)
    __truediv__, __rtruediv__ = _binary(np.divide)
    __floordiv__, __rfloordiv__ = _binary(np.floor_divide)
    __mod__, __rmod__ = _binary(np.remainder)
    __divmod__, __rdivmod__ = _binary(np.divmod)
    __pow__, __rpow__ = _binary(np.power)
    __matmul__, __rmatmul__ = _binary(np.matmul)
    __and__, __rand__ = _binary(np.bitwise_and)
    __or__, __ror__ = _binary(np.bitwise_or)
    __xor__, __rxor__ = _binary(np.bitwise_xor)
    __lshift__, __rlshift__ = _binary(np.left_shift)
    __rshift__, __rrshift__ = _binary(np.right_shift)
    __lt__, __gt__ = _binary(np.less)
    __le__, __ge__ = _binary(np.less_equal)
    __eq__ = _equality(np.equal)
    __ne__ = _equality(np.not_equal)
    __hash__ = object.__hash__

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argsort = _method(np.argsort)
    conj = conjugate = _unary(np.conjugate)
    copy = _method(np.copy)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    flatten = ravel = _method(np.ravel)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    nonzero: Callable[..., Any] = _method(np.nonzero)
    prod = _method(np.prod)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _method(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    trace = _method(np.trace)
    var = _method(np.var)

    def __round__(self, ndigits: int | None = None) -> Tensor:
        return self.round(ndigits or 0)

    def astype(self, dtype: Any, **options: Any) -> Tensor:
        """This tensor in another dtype. Only a floating one carries a gradient."""
        return call_function(np.astype, (self, dtype), options)  # type: ignore[no-any-return]

    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Tensor:
        """`np.clip` of this tensor."""
        return call_function(np.clip, (self, min, max), options)  # type: ignore[no-any-return]

    def reshape(self, *shape: Any, **options: Any) -> Tensor:
        """`np.reshape` of this tensor. The shape may be one tuple or several numbers."""
        return call_function(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)  # type: ignore[no-any-return]

    def transpose(self, *axes: Any) -> Tensor:
        """`np.transpose` of this tensor. The axes may be one tuple or several numbers."""
        return FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)  # type: ignore[no-any-return]

    @property
    def T(self) -> Tensor:
        """This tensor with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """This tensor with its last two axes swapped."""
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Tensor:
        """This tensor, since it holds real numbers."""
        return FUNCTIONS[np.real](self)  # type: ignore[no-any-return]

    @property
    def imag(self) -> Tensor:
        """Zeros, since this tensor holds real numbers."""
        return FUNCTIONS[np.imag](self)  # type: ignore[no-any-return]

    @property
    def at(self) -> _Selector:
        """Makes changed copies: `t.at[index].set(values)` and `t.at[index].add(values)`."""
        return _Selector(self)

    def __getitem__(self, index: Any) -> Tensor:
        return FUNCTIONS[operator.getitem](self, index)  # type: ignore[no-any-return]
