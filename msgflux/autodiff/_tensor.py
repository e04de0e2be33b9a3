"""The immutable array that gradients flow through."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from typing import Any, Self, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from msgflux.autodiff._dispatch import FUNCTIONS, call_function, call_ufunc
from msgflux.autodiff._in_place import in_place
from msgflux.autodiff._node import Leaf, Source
from msgflux.autodiff._pending import Data, is_placeholder, resolve
from msgflux.autodiff._scope import grad_scope
from msgflux.autodiff._tensor_base import TensorBase, check_unspent, computed_data
from msgflux.autodiff._types import Array, Axes, Params, Rule, Shaped
from msgflux.errors import GradientError, ShapeError, UnsupportedError, UsageError


def check_real(array: Array) -> Array:
    if array.dtype.kind == "c":
        raise UnsupportedError(
            "Tensors hold real numbers, but this value is complex. "
            "Keep the real and imaginary parts in two tensors."
        )
    if array.dtype.kind not in "fiub":
        raise UnsupportedError(
            f"Tensors hold floats, integers or bools, but this value has dtype {array.dtype}. "
            "Convert it to numbers first."
        )
    return array


def own_array(data: object, dtype: DTypeLike | None = None) -> Array:
    """A real array that no one else can change."""
    if type(data) is not np.ndarray and hasattr(data, "mask") and isinstance(data, np.ndarray):
        raise UnsupportedError("Tensors have no mask. Pass array.filled(value) instead.")
    array = check_real(np.array(data))
    return array if dtype is None else check_real(array.astype(dtype, copy=False))


_Binary = Callable[[Any, Any], "Tensor"]


def _unary(ufunc: np.ufunc) -> Callable[[Tensor], Tensor]:
    return lambda self: FUNCTIONS[ufunc](self)


def _binary(ufunc: np.ufunc) -> tuple[_Binary, _Binary]:
    """The operator, and its reflection."""
    return (
        lambda self, other: FUNCTIONS[ufunc](self, other),
        lambda self, other: FUNCTIONS[ufunc](other, self),
    )


def _equality(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def compare(self: Tensor, other: object) -> Any:
        numeric = (Tensor, np.ndarray, np.bool_, Number, list, tuple)
        return FUNCTIONS[ufunc](self, other) if isinstance(other, numeric) else NotImplemented

    return compare


def _method(function: Rule) -> Callable[..., Tensor]:
    def method(self: Tensor, /, *args: object, **kwargs: object) -> Any:
        return call_function(function, (self, *args), kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"`np.{function.__name__}` of this tensor."
    return method


class Tensor(TensorBase):
    """An immutable array. Write plain NumPy on it, and a gradient tape records that.

    Args:
        data: Anything that NumPy can make an array of. It is copied.
        dtype: The type of the elements. By default, what NumPy would choose.
        requires_grad: Whether `backward` fills in `grad`.
    """

    __slots__ = ()

    def __init__(
        self, data: ArrayLike, dtype: DTypeLike | None = None, requires_grad: bool = False
    ) -> None:
        array = own_array(data, dtype)
        self._hold(array, new_leaf(array) if requires_grad else None)

    def value(self) -> Array:
        """The values, as a read-only array through which no gradient flows."""
        array = np.asarray(resolve(self._staged()._data))
        array.setflags(write=False)
        return array.view()

    def item(self) -> Any:
        """The one element, as a Python number through which no gradient flows."""
        if self.size != 1:
            raise ShapeError(f"item() needs one element, not shape {self.shape}. Use tolist().")
        return resolve(self._staged()._data).item()

    def tolist(self) -> Any:
        """The values, as nested lists through which no gradient flows."""
        return self.value().tolist()

    def detach(self) -> Tensor:
        """The same values, as a constant."""
        return wrap(self._staged()._data, None)

    def backward(self, seed: ArrayLike | None = None) -> None:
        """Add this tensor's gradient into the `grad` of all that it was computed from."""
        # Imported late: the backward pass makes tensors.
        from msgflux.autodiff._backward import backward

        backward(self, seed)

    def _staged(self) -> TensorBase:
        check_unspent(self)
        stage = grad_scope.get().stage
        return self if stage is None else stage.admit(self)

    def _values_for(self, how: str) -> Array:
        """The values, unless handing them over would cut a gradient that is being recorded."""
        try:
            if not self._is_recorded():
                return self.value()
        except GradientError:  # from `value`, which cannot say what was tried
            if not is_placeholder(self._staged()._data):
                raise
        if is_placeholder(self._staged()._data):
            raise GradientError(
                f"{how} needs a tensor's values, but it has none: its function is being traced, "
                "as by mf.compile, which makes tensors of array arguments too. Join a list of them "
                "with np.stack, choose with np.where, or do this outside the traced function."
            )
        raise GradientError(
            f"{how} would cut the gradient of a tensor that is being recorded. Keep to "
            "NumPy functions on the tensor itself (np.stack joins several), or say that "
            "it is a constant with t.value(), t.item() or t.detach()."
        )

    def _is_recorded(self) -> bool:
        source, scope = self._source, grad_scope.get()
        if source is None or scope.paused:
            return False
        # The value's own tape counts too: this may be a thread that has lost the context.
        recording = scope.recording or source._recording
        return recording is not None and recording.open

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._values_for("Converting to a NumPy array"), dtype, copy=copy)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **kwargs: object
    ) -> Any:
        return call_ufunc(ufunc, method, inputs, kwargs)

    def __array_function__(
        self, function: Rule, types: object, args: tuple[object, ...], kwargs: Params
    ) -> Any:
        return call_function(function, args, kwargs)

    # Each operator and array method is a NumPy function under another name.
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
    __iadd__ = in_place(np.add)
    __isub__ = in_place(np.subtract)
    __imul__ = in_place(np.multiply)
    __itruediv__ = in_place(np.divide)
    __ifloordiv__ = in_place(np.floor_divide)
    __imod__ = in_place(np.remainder)
    __ipow__ = in_place(np.power)
    __imatmul__ = in_place(np.matmul)
    __iand__ = in_place(np.bitwise_and)
    __ior__ = in_place(np.bitwise_or)
    __ixor__ = in_place(np.bitwise_xor)
    __ilshift__ = in_place(np.left_shift)
    __irshift__ = in_place(np.right_shift)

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
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    nonzero: Callable[..., Any] = _method(np.nonzero)
    prod = _method(np.prod)
    ravel = _method(np.ravel)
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

    def astype(self, dtype: DTypeLike, **options: object) -> Tensor:
        """This tensor in another dtype. Only a floating one carries a gradient."""
        return call_function(np.astype, (self, dtype), options)  # type: ignore[no-any-return]

    def clip(
        self, min: ArrayLike | None = None, max: ArrayLike | None = None, **options: object
    ) -> Tensor:
        """`np.clip` of this tensor."""
        return call_function(np.clip, (self, min, max), options)  # type: ignore[no-any-return]

    def flatten(self, order: str = "C") -> Tensor:
        """`np.ravel` of this tensor, as a copy and not a view."""
        return unshared(self.ravel(order))

    def reshape(self, *shape: int | Sequence[int], **options: object) -> Tensor:
        """`np.reshape` of this tensor. The shape may be one tuple or several numbers."""
        return call_function(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)  # type: ignore[no-any-return]

    def transpose(self, *axes: Axes | None) -> Tensor:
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
    def at(self) -> _Selection:
        """Makes changed copies: `t.at[index].set(values)` and `t.at[index].add(values)`."""
        return _Selection(self)

    def __getitem__(self, index: object) -> Tensor:
        return FUNCTIONS[operator.getitem](self, index)  # type: ignore[no-any-return]

    def __float__(self) -> float:
        self._values_for("float()")
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise UsageError(
                f"An index is one integer, not a tensor of {self.dtype}{list(self.shape)}."
            )
        return operator.index(self.item())

    def __hash__(self) -> int:
        if is_placeholder(self._data) and not self.shape:  # it may stand for a NumPy scalar
            self._values_for("Hashing")
        return object.__hash__(self)

    def __bool__(self) -> bool:
        return bool(self.value())

    def __len__(self) -> int:
        if not self.shape:
            raise UsageError("A tensor with no axes has no length. Use item() for its value.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return bool(np.any(self == value))

    def __setitem__(self, index: object, value: object) -> None:
        if (view := self._view) is not None and view.memory.result == id(value):
            view.mark(changed=False)  # `t[i] += v` fails, so it must not leave `t` spent
        raise UsageError("Tensors are immutable. Write `t = t.at[index].set(value)`.")

    def __format__(self, spec: str) -> str:
        return format(self.value()[()], spec) if spec else repr(self)

    def __repr__(self) -> str:
        name, data = "tensor" if type(self) is Tensor else type(self).__name__, computed_data(self)
        if data is None:
            return f"{name}(<pending {self._data!r}>)"
        text = np.array2string(data, separator=", ", prefix=f"{name}(")
        flag = ", requires_grad=True" if self.requires_grad else ""
        return f"{name}({text}, dtype={self.dtype}{flag})"

    def __copy__(self) -> Self:
        return self.__deepcopy__({})

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        if type(self) is Tensor and (
            not self.requires_grad or self.grad_node is not None or self._is_recorded()
        ):
            return cast(Self, unshared(self))  # a copy of the values would lose the gradient
        check_unspent(self)
        return type(self)(resolve(self._data), requires_grad=self.requires_grad)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.grad_node is not None or (type(self) is Tensor and self._is_recorded()):
            return Tensor, (self._values_for("Pickling"),)
        try:
            data = self.value()
        except GradientError:  # it is being traced
            data = self._values_for("Pickling")
        return _rebuild, (type(self), data, self.requires_grad)


Value: TypeAlias = Tensor | Array
"""What a derivative rule works on: arrays, or tensors if the derivative is itself recorded."""
Values: TypeAlias = Sequence[Value]


class _Selection:
    """The elements `t.at[index]`."""

    def __init__(self, tensor: Tensor, index: object = ...) -> None:
        self._tensor, self._index = tensor, index

    def __getitem__(self, index: object) -> _Selection:
        return _Selection(self._tensor, index)

    def set(self, values: ArrayLike) -> Tensor:
        """A new tensor with `values` there. Of two values for one place, the last is kept."""
        return FUNCTIONS[operator.setitem](self._tensor, self._index, values)  # type: ignore[no-any-return]

    def add(self, values: ArrayLike) -> Tensor:
        """A new tensor with `values` added there, once for each time that a place is named."""
        return FUNCTIONS[operator.iadd](self._tensor, self._index, values)  # type: ignore[no-any-return]


def _rebuild(kind: type[Tensor], data: Array, requires_grad: bool) -> Tensor:
    return kind(data, requires_grad=requires_grad)


def new_leaf(data: Shaped) -> Leaf:
    if data.dtype.kind != "f":
        raise GradientError(
            f"Only floating-point values have gradients, but this one has dtype {data.dtype}. "
            "Write 1.0 for 1, or give a float dtype."
        )
    return Leaf()


def wrap(data: Data, source: Source | None) -> Tensor:
    """A tensor around data that no one else can change."""
    result = object.__new__(Tensor)
    result._data = data
    result._source = source
    result._view = None
    return result


def unshared(tensor: Tensor) -> Tensor:
    """The same values and gradient, where NumPy would give a copy."""
    check_unspent(tensor)
    return wrap(tensor._data, tensor._source)


def as_tensor(data: ArrayLike) -> Tensor:
    return data if isinstance(data, Tensor) else Tensor(data)


def tensor(data: ArrayLike, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Make a tensor from a copy of `data`.

    Args:
        data: Anything that NumPy can make an array of.
        dtype: The type of the elements. By default, what NumPy would choose.
        requires_grad: Whether `backward` fills in the tensor's `grad`.
    """
    return Tensor(data, dtype, requires_grad)
