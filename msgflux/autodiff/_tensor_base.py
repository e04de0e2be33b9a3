"""What a tensor holds. It knows nothing of operations, so the files that run them can use it."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff._memory import Memory, View
from msgflux.autodiff._node import UNTRACKED, GradNode, Leaf, Source, node_of
from msgflux.autodiff._pending import Data, Pending, resolve
from msgflux.autodiff._types import Array, DType
from msgflux.errors import GradientError, ShapeError, UsageError
from msgflux.runtime.internal import in_observer


class TensorBase:
    """Values, and where their gradient goes. `Tensor` adds what can be done with them."""

    __slots__ = ("__weakref__", "_data", "_source", "_view")

    _is_parameter: ClassVar[bool] = False

    _data: Data
    _source: Source | None
    _view: View | None  # made on first need

    def _hold(self, data: Data, source: Source | None) -> None:
        self._data, self._source, self._view = data, source, None

    @property
    def _home(self) -> Source | None:
        """Where gradients that were recorded earlier go. A frozen parameter has no `_source`."""
        return self._source

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._data.shape

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._data.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._data.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._data.size

    @property
    def requires_grad(self) -> bool:
        """Whether a gradient can flow to this tensor."""
        return self._source is not None and self._source is not UNTRACKED

    @property
    def grad(self) -> Array | None:
        """What `backward` has added up, for a tensor made with `requires_grad`; else `None`."""
        return home.grad if isinstance(home := self._home, Leaf) else None

    @grad.setter
    def grad(self, value: ArrayLike | None) -> None:
        source = self._home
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
        source = self._source
        return None if source is None or source is UNTRACKED else source._key


def data_of(tensor: TensorBase) -> Any:
    """The tensor's own array, which must not be changed, or the `Pending` in its place."""
    return tensor._data


def source_of(tensor: TensorBase) -> Source | None:
    """Where the tensor's gradient goes, or `None` for a constant."""
    return tensor._source


def computed_data(tensor: TensorBase) -> Array | None:
    """Like `data_of`, but `None` while the values are still to be computed."""
    data = tensor._data
    if type(data) is Pending and not (data.operation and data.operation.results):
        return None
    return np.asarray(resolve(data))


def memory_view(tensor: TensorBase) -> View:
    if tensor._view is None:
        tensor._view = View(Memory(tensor._data.shape, tensor._is_parameter))
    return tensor._view


def make_view(tensor: TensorBase, base: TensorBase, select: Callable[[Array], Array]) -> None:
    """Note that in NumPy, the new `tensor` would be the view `select(base)`. A scalar is a copy."""
    if tensor._data.shape and base._data.shape:
        parent = memory_view(base)
        tensor._view = View(parent.memory, parent, select)


def is_changed(tensor: TensorBase) -> bool:
    """Whether an in-place operator has been used on it, or on a view that overlaps it."""
    return tensor._view is not None and tensor._view.is_changed()


def check_unspent(tensor: TensorBase) -> None:
    view = tensor._view
    if view is None or view.memory.changed is False:
        return
    if tensor._data.shape and view.is_changed() and not in_observer():
        raise UsageError(
            f"This tensor is out of date: in NumPy, the in-place operator at {view.memory.place} "
            "would have changed it, but tensors never change. There, write `t = t + v` and use "
            "the new tensor, or `t = t.at[index].add(v)` to change a part."
        )
