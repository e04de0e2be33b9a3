"""The graph that backward walks. Edges point only at older values, so it holds no cycle."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from msgflux.autodiff._operator import Operator
from msgflux.autodiff._pending import resolve
from msgflux.autodiff._types import Array, Params
from msgflux.runtime.internal import current_call

if TYPE_CHECKING:
    from msgflux.autodiff._graph import RecordedGraph
    from msgflux.autodiff._graph_operator import GraphOperator

# Keys only grow, so no value was computed from one with a higher key.
next_key = itertools.count(1).__next__


class Listener(Protocol):
    """Is told what a backward pass found, for the operations recorded while it listened."""

    @property
    def watched(self) -> Collection[int]:
        """The keys of the values whose gradients it wants measured."""

    def report(self, squares: Mapping[int, float], elapsed: Mapping[int | None, int]) -> None:
        """Takes sums of squares by value key, and nanoseconds by call id."""


@dataclass(slots=True, eq=False)
class Recording:
    """What the operations recorded in one block have in common.

    Attributes:
        folded: Set once a checkpoint has put one node in the place of these operations.
        pretended: Set in a trace that began where no gradients were recorded.
    """

    listeners: tuple[Listener, ...]
    outer: Recording | None
    open: bool = True
    folded: bool = False
    pretended: bool = False


class Source:
    """Where the gradient of one value goes."""

    __slots__ = ("_inputs", "_key", "_recording")

    _key: int
    _inputs: Sequence[Source | None]
    _recording: Recording | None


class Leaf(Source):
    """The source of a tensor that was made, not computed."""

    __slots__ = ("grad",)

    def __init__(self) -> None:
        self._key = next_key()
        self._inputs = ()
        self._recording = None
        self.grad: Array | None = None


# Marks a value computed from a parameter with nothing recording. Its gradient has nowhere to go.
UNTRACKED = Leaf()


class GradNode(Source):
    """One recorded invocation, shared by all of its outputs. `Tensor.grad_node` gives it."""

    __slots__ = ("_call_id", "_output", "_params", "_primitive", "_slot_keys", "_values")

    _primitive: Operator
    _values: Sequence[Any]
    _params: Params
    _output: Any
    _call_id: int | None
    _slot_keys: tuple[int, ...]  # only with several outputs

    @property
    def graph(self) -> RecordedGraph:
        """What was invoked. For a single operation, a graph of just that."""
        return self._view().graph

    @property
    def input_keys(self) -> tuple[Hashable, ...]:
        """The graph's keys for the operands, in the order of `edges`."""
        return self._view().keys

    @property
    def output_keys(self) -> tuple[int, ...]:
        """For each output slot, a key that no other value in the process has."""
        return self._slot_keys or (self._key,)

    @property
    def saved(self) -> dict[Hashable, Array]:
        """The arrays that backward need not compute again, by the graph's keys."""
        view = self._view()
        operands = (value for value in self._values if hasattr(value, "shape"))
        saved = {**dict(zip(view.keys, operands, strict=True)), **view.retained}
        return {key: np.broadcast_to(resolve(value), value.shape) for key, value in saved.items()}

    @property
    def edges(self) -> tuple[GradEdge, ...]:
        """Where each operand came from."""
        return tuple(
            GradEdge(node_of(source), None if source is None else source._key, source is not None)
            for source, value in zip(self._inputs, self._values, strict=True)
            if hasattr(value, "shape")
        )

    def _view(self) -> GraphOperator:
        # Imported late: a graph runs on tensors, and tensors hold nodes.
        from msgflux.autodiff._graph_operator import view_of

        return view_of(self)

    def __repr__(self) -> str:
        return f"<GradNode {self._primitive.name}>"


def new_node(
    primitive: Operator,
    values: Sequence[Any],
    params: Params,
    output: Any,
    inputs: Sequence[Source | None],
    recording: Recording,
) -> GradNode:
    """The constructor of `GradNode`, which is kept out of the public class."""
    node = GradNode()
    node._key = next_key()
    node._inputs = inputs
    node._recording = recording
    node._primitive = primitive
    node._values = values
    node._params = params
    node._output = output
    call = current_call()
    node._call_id = None if call is None else call.id
    node._slot_keys = () if primitive.outputs == 1 else tuple([next_key() for _ in output])
    return node


class GradEdge(NamedTuple):
    """The link from a node to one of its operands.

    Attributes:
        node: The invocation that computed the operand, or `None` if it was made.
        key: The operand's `grad_key`.
        requires_grad: Whether a gradient flows along this edge.
    """

    node: GradNode | None
    key: int | None
    requires_grad: bool


class Slot(Source):
    """One output of a node that has several."""

    __slots__ = ("index", "node")

    def __init__(self, node: GradNode, index: int) -> None:
        self._key = node._slot_keys[index]
        self._inputs = (node,)
        self._recording = node._recording
        self.node = node
        self.index = index


def node_of(source: Source | None) -> GradNode | None:
    if isinstance(source, Slot):
        return source.node
    return source if isinstance(source, GradNode) else None


def slot_source(source: Source | None, slot: int) -> Source | None:
    return Slot(source, slot) if isinstance(source, GradNode) else source
