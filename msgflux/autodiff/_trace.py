"""Writes down the operations that a function performs, instead of running them."""

from collections.abc import Hashable, Iterable, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from msgflux.autodiff._derivative import identity
from msgflux.autodiff._node import UNTRACKED, Leaf, Source, next_key
from msgflux.autodiff._pending import Data, Deferred, Pending, is_placeholder
from msgflux.autodiff._scope import Stage, Staged
from msgflux.autodiff._tensor import Tensor, wrap
from msgflux.autodiff._tensor_base import TensorBase, check_unspent, is_changed
from msgflux.autodiff._types import Params, Shaped


class Operation(NamedTuple):
    """One step of a `RecordedGraph`.

    Attributes:
        primitive: A `Primitive`, or a NumPy ufunc.
        input_keys: The keys of the operands.
        output_keys: One new key for each output.
        params: The keyword parameters of the primitive.
        detached: The positions of the operands through which no gradient flows.
    """

    primitive: Any
    input_keys: Sequence[Hashable]
    output_keys: Sequence[Hashable]
    params: Params = MappingProxyType({})
    detached: Sequence[int] = ()


def needed_for(keys: Iterable[Hashable], operations: Sequence[Operation]) -> list[Operation]:
    """The operations without those that the keys do not depend on."""
    live, kept = set(keys), []
    for operation in reversed(operations):
        if not live.isdisjoint(operation.output_keys):
            live.update(operation.input_keys)
            kept.append(operation)
    return kept[::-1]


class Trace(Stage):
    """Gives every value a key. A tensor from outside is captured, and an array is a constant.

    Args:
        abstract: Whether the trace must hold for all values of the captured tensors. If so, they
            have none while it runs, so nothing can depend on them unseen.
    """

    is_trace = True

    def __init__(self, *, abstract: bool) -> None:
        self.operations: list[Operation] = []
        # What stands for each key. Holding on to it also keeps ids apart.
        self.values: dict[Hashable, Any] = {}
        self.captured: dict[Hashable, Tensor] = {}
        self._abstract = abstract
        self._keys: dict[int, Hashable] = {}
        self._sources: dict[Hashable, Source | None] = {}  # as they were when captured
        self._stand_ins: dict[tuple[int, int, int], tuple[Tensor, Data, Tensor]] = {}

    def placeholder(self, example: Shaped, key: Hashable) -> Tensor:
        """An input of the graph."""
        value = Pending(example.shape, example.dtype)
        self._name(value, key)
        return wrap(value, Leaf() if value.dtype.kind == "f" else None)

    def admit(self, tensor: TensorBase) -> Tensor:
        assert isinstance(tensor, Tensor)
        data, source = tensor._data, tensor._source
        if id(data) in self._keys:
            return tensor
        state = id(tensor), id(data), id(source)  # a parameter may be assigned or frozen
        found = self._stand_ins.get(state)
        if found is not None:
            return found[2]
        concrete = not (self._abstract or is_placeholder(data))
        value = Pending(
            data.shape, data.dtype, Deferred(identity, [data], {}) if concrete else None
        )
        key = self._name(value)
        self.captured[key], self._sources[key] = tensor, source
        if self._abstract and source in (None, UNTRACKED):
            source = Leaf() if value.dtype.kind == "f" else None  # it may need a gradient later
        stand_in = wrap(value, source)
        self._stand_ins[state] = (tensor, data, stand_in)
        return stand_in

    def add(self, staged: Staged) -> None:
        primitive, values, flows, params, outputs = staged
        inputs = tuple(self._keys.get(id(value)) or self._constant(value) for value in values)
        detached = tuple(
            index
            for index, (value, flow) in enumerate(zip(values, flows, strict=True))
            if not flow
            and primitive._differentiable
            and type(value) is Pending
            and value.dtype.kind == "f"
        )
        self.operations.append(
            Operation(primitive, inputs, tuple(map(self._name, outputs)), params, detached)
        )

    def output_key(self, tensor: Tensor) -> Hashable:
        """The key of a result. Call it while the trace is the current stage."""
        check_unspent(tensor)
        tensor = self.admit(tensor)
        if tensor._source is None and tensor.dtype.kind == "f":
            tensor = identity(tensor)  # an operation, which remembers that it was detached
        return self._keys[id(tensor._data)]

    def as_seen(self, key: Hashable) -> Tensor:
        """A captured tensor as it was, even if it has been assigned, frozen or spent since."""
        tensor, operation = self.captured[key], self.values[key].operation
        if operation is None:
            return tensor
        data = operation.results[0] if operation.operands is None else operation.operands[0]
        source = self._sources[key]
        is_same = data is tensor._data and source is tensor._source and not is_changed(tensor)
        return tensor if is_same else wrap(data, source)

    def _name(self, value: Pending, key: Hashable = None) -> Hashable:
        key = next_key() if key is None else key
        self._keys[id(value)] = key
        self.values[key] = value
        return key

    def _constant(self, value: object) -> Hashable:
        key = next_key()
        self.values[key] = value
        return key
