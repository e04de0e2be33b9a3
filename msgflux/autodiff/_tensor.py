"""The immutable array that gradients flow through."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from msgflux.autodiff._dispatch import SHORTCUTS, call_function, call_ufunc
from msgflux.autodiff._methods import ArrayMethods
from msgflux.autodiff._node import UNTRACKED, GradNode, Leaf, Source, node_of
from msgflux.autodiff._pending import Pending, is_placeholder, resolve
from msgflux.autodiff._scope import grad_scope
from msgflux.errors import GradientError, ShapeError, UnsupportedError, UsageError


def check_real(array: Any) -> Any:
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


def own_array(data: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """A real array that no one else can change."""
    if type(data) is not np.ndarray and hasattr(data, "mask") and isinstance(data, np.ndarray):
        raise UnsupportedError("Tensors have no mask. Pass array.filled(value) instead.")
    array = check_real(np.array(data))
    return array if dtype is None else check_real(array.astype(dtype, copy=False))  # type: ignore[no-any-return]


class Tensor(ArrayMethods):
    """An immutable array. Write plain NumPy on it, and a gradient tape records that.

    Args:
        data: Anything that NumPy can make an array of. It is copied.
        dtype: By default, what NumPy would choose.
        requires_grad: Whether `backward` fills in `grad`.
    """

    __slots__ = ("__weakref__", "_data", "_source")

    _data: Any  # an array, a NumPy scalar or a Pending
    _source: Source | None

    def __init__(
        self, data: ArrayLike, dtype: DTypeLike | None = None, requires_grad: bool = False
    ) -> None:
        self._data = own_array(data, dtype)
        self._source = new_leaf(self._data) if requires_grad else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._data.shape  # type: ignore[no-any-return]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._data.dtype  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._data.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._data.size  # type: ignore[no-any-return]

    @property
    def requires_grad(self) -> bool:
        """Whether a gradient can flow to this tensor."""
        return self._source is not None and self._source is not UNTRACKED

    @property
    def grad(self) -> NDArray[Any] | None:
        """What `backward` has added up, for a tensor made with `requires_grad`; else `None`."""
        return self._source.grad if isinstance(self._source, Leaf) else None

    @grad.setter
    def grad(self, value: ArrayLike | None) -> None:
        source = self._source
        if isinstance(source, Leaf) and source is not UNTRACKED:
            grad = None if value is None else np.asarray(value, self.dtype)
            if grad is not None and grad.shape != self.shape:
                raise ShapeError(f"A gradient of shape {grad.shape} does not fit {self.shape}.")
            source.grad = grad
        elif value is not None:
            raise GradientError("Only a tensor made with requires_grad=True has a grad to set.")

    @property
    def grad_node(self) -> GradNode | None:
        """The recorded invocation that computed this tensor, or `None`."""
        return node_of(self._source)

    @property
    def grad_key(self) -> int | None:
        """What names this value in `GradEdge.key` and in its node's `output_keys`, or `None`."""
        return self._source._key if self._source is not None and self.requires_grad else None

    def value(self) -> NDArray[Any]:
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
        from msgflux.autodiff._backward import backward  # which is built on this class

        backward(self, seed)

    def _staged(self) -> Tensor:
        stage = grad_scope.get().stage
        return self if stage is None else stage.admit(self)

    def _leaving(self, how: str) -> NDArray[Any]:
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

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._leaving("Converting to a NumPy array"), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if kwargs or method != "__call__" or ufunc not in SHORTCUTS:
            return call_ufunc(ufunc, method, inputs, kwargs)
        return SHORTCUTS[ufunc](*inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_function(function, args, kwargs)

    def __float__(self) -> float:
        self._leaving("float()")
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise UsageError(
                f"An index is one integer, not a tensor of {self.dtype}{list(self.shape)}."
            )
        return operator.index(self.item())

    def __bool__(self) -> bool:
        return bool(self.value())

    def __len__(self) -> int:
        if not self.shape:
            raise UsageError("A tensor with no axes has no length. Use item() for its value.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __setitem__(self, index: Any, value: Any) -> None:
        raise UsageError("Tensors are immutable. Write `t = t.at[index].set(value)`.")

    def __format__(self, spec: str) -> str:
        return format(self.value()[()], spec) if spec else repr(self)

    def __repr__(self) -> str:
        name, data = "tensor" if type(self) is Tensor else type(self).__name__, self._data
        if type(data) is Pending:
            if data.operation is None or not data.operation.results:
                return f"{name}(<pending {data!r}>)"
            data = resolve(data)
        text = np.array2string(np.asarray(data), separator=", ", prefix=f"{name}(")
        flag = ", requires_grad=True" if self.requires_grad else ""
        return f"{name}({text}, dtype={self.dtype}{flag})"

    def __copy__(self) -> Self:
        return self.__deepcopy__({})

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        if type(self) is Tensor and (
            not self.requires_grad or self.grad_node is not None or self._is_recorded()
        ):
            return self  # immutable, and a copy would have to lose the gradient
        return type(self)(resolve(self._data), requires_grad=self.requires_grad)

    def __reduce__(self) -> tuple[Any, ...]:
        if self.grad_node is not None or (type(self) is Tensor and self._is_recorded()):
            return Tensor, (self._leaving("Pickling"),)
        try:
            data = self.value()
        except GradientError:  # it is being traced
            data = self._leaving("Pickling")
        return _rebuild, (type(self), data, self.requires_grad)


def _rebuild(kind: type[Tensor], data: NDArray[Any], requires_grad: bool) -> Tensor:
    return kind(data, requires_grad=requires_grad)


def new_leaf(data: Any) -> Leaf:
    if data.dtype.kind != "f":
        raise GradientError(
            f"Only floating-point values have gradients, but this one has dtype {data.dtype}. "
            "Write 1.0 for 1, or give a float dtype."
        )
    return Leaf()


def wrap(data: Any, source: Source | None) -> Tensor:
    """A tensor around data that no one else can change."""
    result = object.__new__(Tensor)
    result._data = data
    result._source = source
    return result


def as_tensor(data: Any) -> Tensor:
    return data if isinstance(data, Tensor) else Tensor(data)


def tensor(data: ArrayLike, dtype: DTypeLike | None = None, requires_grad: bool = False) -> Tensor:
    """Make a tensor from a copy of `data`.

    Args:
        data: Anything that NumPy can make an array of.
        dtype: By default, what NumPy would choose.
        requires_grad: Whether `backward` fills in the tensor's `grad`.
    """
    return Tensor(data, dtype, requires_grad)
