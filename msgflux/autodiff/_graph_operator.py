"""A whole graph as one operation, and so as one node."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from msgflux.autodiff._apply import apply
from msgflux.autodiff._derivative import Derivative, any_tensor
from msgflux.autodiff._graph import RecordedGraph
from msgflux.autodiff._node import GradNode
from msgflux.autodiff._operator import Operator
from msgflux.autodiff._tensor import Tensor
from msgflux.autodiff._trace import Operation
from msgflux.autodiff._types import Array, Params, Shaped, Wanted


class GraphOperator(Operator):
    """Its operands are the graph's inputs, and then the tensors among its constants."""

    _foreign = True  # some of its operations may be

    def __init__(self, graph: RecordedGraph, name: str, retained: Mapping[Hashable, Array]) -> None:
        # Not through Operator.__init__: bound methods in attributes would make a cycle, and the
        # retained values would outlive their node.
        self.name = name
        self.graph = graph
        self.retained = retained
        self.outputs = len(graph.output_keys)
        self.captured = {k: v for k, v in graph._constants.items() if isinstance(v, Tensor)}
        self.keys = (*graph.input_keys, *self.captured)

    def invoke(
        self, inputs: Sequence[Any], outputs: Sequence[Any] | None = None
    ) -> tuple[Tensor, ...]:
        known = None if outputs is None else self._packed(outputs)
        return tuple(self._each(apply(self, [*inputs, *self.captured.values()], {}, known)))

    def _forward(self, *values: Any) -> Any:
        return self._packed(self.graph._run(dict(zip(self.keys, values, strict=True))))

    def _shape(self, *values: Shaped) -> Any:
        specs = (self.graph._specs[key] for key in self.graph.output_keys)
        return self._packed([(spec.shape, spec.dtype) for spec in specs])

    def _derivative(
        self, values: Sequence[Any], varying: Wanted, slots: Sequence[int], lifted: bool
    ) -> Derivative:
        given = dict(zip(self.keys, values, strict=True))
        return self.graph._derivative(given, varying, slots, self.retained, lifted=lifted)

    def _push_slots(
        self,
        tangents: Sequence[Any],
        outputs: Sequence[Any],
        values: Sequence[Any],
        needed: Sequence[bool],
        params: Params,
    ) -> Sequence[Any]:
        slots, lifted = [slot for slot, need in enumerate(needed) if need], any_tensor(tangents)
        varying = [tangent is not None for tangent in tangents]
        found = iter(self._derivative(values, varying, slots, lifted).push(tangents, lifted))
        return [next(found) if need else None for need in needed]

    def _pull(
        self, cotangent: Any, output: Any, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Any]:
        every = self._each(cotangent)
        seeded = {slot: one for slot, one in enumerate(every) if one is not None}
        lifted = any_tensor(every)
        derivative = self._derivative(values, wanted, list(seeded), lifted)
        return derivative.pull(list(seeded.values()), lifted)


def view_of(node: GradNode) -> GraphOperator:
    """Any node as a graph's. A Python number among its operands becomes a constant."""
    if isinstance(node._primitive, GraphOperator):
        return node._primitive
    operands = {f"x{index}": value for index, value in enumerate(node._values)}
    arrays = {key: value for key, value in operands.items() if hasattr(value, "shape")}
    outputs = [f"y{index}" for index in range(node._primitive.outputs)]
    graph = RecordedGraph(
        [Operation(node._primitive, list(operands), outputs, node._params)],
        list(arrays),
        outputs,
        examples=list(arrays.values()),
        constants={key: value for key, value in operands.items() if key not in arrays},
    )
    values = node._primitive._each(node._output)
    return GraphOperator(graph, node._primitive.name, dict(zip(outputs, values, strict=True)))
