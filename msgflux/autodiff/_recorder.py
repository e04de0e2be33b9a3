"""A whole graph as one node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar, cast

from msgflux.autodiff._apply import apply
from msgflux.autodiff._derivative import any_tensor
from msgflux.autodiff._graph import RecordedGraph
from msgflux.autodiff._nests import leaves_of, map_leaves
from msgflux.autodiff._node import GradNode
from msgflux.autodiff._operator import Operator
from msgflux.autodiff._scope import Block, grad_scope
from msgflux.autodiff._tensor import Tensor, own_array
from msgflux.autodiff._trace import Operation, Trace
from msgflux.basics.internal import is_async, name_of
from msgflux.errors import GraphError, UsageError

F = TypeVar("F", bound=Callable[..., Any])


class GraphOperator(Operator):
    """Its operands are the graph's inputs, and then the tensors among its constants."""

    _foreign = True  # some of its operations may be

    def __init__(self, graph: RecordedGraph, name: str, retained: Mapping[Hashable, Any]) -> None:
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
        result = apply(self, [*inputs, *self.captured.values()], {}, known)
        return (result,) if self.outputs == 1 else result

    def _packed(self, results: Sequence[Any]) -> Any:
        return results[0] if self.outputs == 1 else tuple(results)

    def _forward(self, *values: Any) -> Any:
        return self._packed(self.graph._run(dict(zip(self.keys, values, strict=True))))

    def _shape(self, *values: Any) -> Any:
        specs = (self.graph._specs[key] for key in self.graph.output_keys)
        return self._packed([(spec.shape, spec.dtype) for spec in specs])

    def _derivative(
        self, values: Sequence[Any], moving: Sequence[Any], slots: Sequence[int], lifted: bool
    ) -> Any:
        given = dict(zip(self.keys, values, strict=True))
        return self.graph._derivative(given, moving, slots, self.retained, lifted=lifted)

    def _push(
        self, tangents: Sequence[Any], output: Any, values: Sequence[Any], /, **params: Any
    ) -> Any:
        return self._push_slots(tangents, (output,), values, (True,))[0]

    def _push_slots(
        self,
        tangents: Sequence[Any],
        outputs: Sequence[Any],
        values: Sequence[Any],
        needed: Sequence[bool],
        /,
        **params: Any,
    ) -> Sequence[Any]:
        slots, lifted = [slot for slot, need in enumerate(needed) if need], any_tensor(tangents)
        moving = [tangent is not None for tangent in tangents]
        found = iter(self._derivative(values, moving, slots, lifted).push(tangents, lifted))
        return [next(found) if need else None for need in needed]

    def _pull(
        self,
        cotangent: Any,
        output: Any,
        values: Sequence[Any],
        wanted: Sequence[Any],
        /,
        **params: Any,
    ) -> Sequence[Any]:
        every = [cotangent] if self.outputs == 1 else cotangent
        seeded = {slot: one for slot, one in enumerate(every) if one is not None}
        lifted = any_tensor(every)
        derivative = self._derivative(values, wanted, list(seeded), lifted)
        return derivative.pull(list(seeded.values()), lifted)  # type: ignore[no-any-return]


class GraphRecorder:
    """Puts graphs that were run elsewhere, by any means, on the current gradient tape."""

    @staticmethod
    def record_graph(
        graph: RecordedGraph,
        inputs: Sequence[Any] | Mapping[Hashable, Any],
        outputs: Sequence[Any] | Mapping[Hashable, Any],
        *,
        retained: Mapping[Hashable, Any] | None = None,
    ) -> tuple[Tensor, ...]:
        """Record one invocation as one node, and give its outputs as tensors that share it.

        There is no node if no input requires a gradient. Backward linearizes only the slots that
        received a cotangent.

        Args:
            graph: What was run.
            inputs: What it was run on, in the order of its `input_keys`, or by those keys.
            outputs: The arrays that it gave, likewise.
            retained: Values from inside the run, by key. Backward computes the others again.
        """
        tensors = graph._checked(_ordered(inputs, graph.input_keys, "inputs"))
        arrays = [_array(value) for value in _ordered(outputs, graph.output_keys, "outputs")]
        kept = {key: _array(value) for key, value in (retained or {}).items()}
        for key, array in (*zip(graph.output_keys, arrays, strict=True), *kept.items()):
            if key not in graph._specs:
                raise GraphError(f"The retained key {key!r} is not in the graph.")
            graph._check_value(key, array, "value")
        kept.update(zip(graph.output_keys, arrays, strict=True))
        return GraphOperator(graph, "graph", kept).invoke(tensors, arrays)


def _array(value: Any) -> Any:
    return value.value() if isinstance(value, Tensor) else own_array(value)


def _ordered(given: Any, keys: Sequence[Hashable], what: str) -> list[Any]:
    if isinstance(given, Mapping):
        if tuple(given) != tuple(keys):
            raise GraphError(
                f"The {what} must have the keys {keys}, in that order, not {tuple(given)}."
            )
        return list(given.values())
    if not isinstance(given, list | tuple):
        raise UsageError(f"The {what} are a list, a tuple or a dict, not {type(given).__name__}.")
    if len(given) != len(keys):
        raise GraphError(f"The graph has {len(keys)} {what}, but got {len(given)}.")
    return list(given)


def checkpoint(f: F) -> F:
    """Trade time for memory: record `f` as one node that retains nothing from inside it.

    Backward repeats its operations on tensors, with the same weights and random draws. It does
    not call `f` again, so hooks and other effects happen once.

    Args:
        f: A function or a module that returns tensors, alone or in tuples, lists and dicts.
    """
    if is_async(f):
        raise UsageError(f"{name_of(f)} is async. Checkpoint the plain numeric code inside it.")

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        if grad_scope.get().recording is None:
            return f(*args, **kwargs)
        trace = Trace(abstract=False)
        with Block(stage=trace) as block:
            result = f(*args, **kwargs)
            tensors = [leaf for leaf in leaves_of(result) if isinstance(leaf, Tensor)]
            keys = [trace.output_key(tensor) for tensor in tensors]
        if not keys:
            return result
        assert block.recording is not None
        block.recording.folded = True
        graph = RecordedGraph._from_trace(trace, (), keys)
        outputs = iter(GraphOperator(graph, name_of(f), {}).invoke(()))

        def replace(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            return next(outputs) if leaf._source is not None else next(outputs).detach()

        return map_leaves(replace, result)

    return cast(F, functools.wraps(f, updated=())(checkpointed))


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
    values = (node._output,) if len(outputs) == 1 else node._output
    return GraphOperator(graph, node._primitive.name, dict(zip(outputs, values, strict=True)))
