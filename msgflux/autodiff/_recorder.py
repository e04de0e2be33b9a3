"""The two ways in which users record a whole graph as one node."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar, cast

from numpy.typing import ArrayLike

from msgflux.autodiff._graph import RecordedGraph
from msgflux.autodiff._graph_operator import GraphOperator
from msgflux.autodiff._nests import leaves_of, map_leaves
from msgflux.autodiff._scope import GradBlock, grad_scope
from msgflux.autodiff._tensor import Tensor, own_array
from msgflux.autodiff._tensor_base import memory_view
from msgflux.autodiff._trace import Trace
from msgflux.autodiff._types import Array
from msgflux.basics.internal import is_async, name_of
from msgflux.errors import GraphError, UsageError

F = TypeVar("F", bound=Callable[..., Any])


class GraphRecorder:
    """Puts graphs that were run elsewhere, by any means, on the current gradient tape."""

    @staticmethod
    def record_graph(
        graph: RecordedGraph,
        inputs: Sequence[ArrayLike] | Mapping[Hashable, ArrayLike],
        outputs: Sequence[ArrayLike] | Mapping[Hashable, ArrayLike],
        *,
        retained: Mapping[Hashable, ArrayLike] | None = None,
    ) -> tuple[Tensor, ...]:
        """Record one invocation as one node, and give its outputs as tensors that share it.

        There is no node if no input requires a gradient. Backward linearizes only the slots that
        received a cotangent.

        Args:
            graph: The graph that was run.
            inputs: The values that it was run on, in the order of its `input_keys`, or by key.
            outputs: The arrays that it gave, in the order of its `output_keys`, or by key.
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


def _array(value: ArrayLike) -> Array:
    return value.value() if isinstance(value, Tensor) else own_array(value)


def _ordered(given: object, keys: Sequence[Hashable], what: str) -> list[ArrayLike]:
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
        with GradBlock(stage=trace) as block:
            result = f(*args, **kwargs)
            tensors = [leaf for leaf in leaves_of(result) if isinstance(leaf, Tensor)]
            keys = [trace.output_key(tensor) for tensor in tensors]
        if not keys:
            return result
        assert block.recording is not None
        block.recording.folded = True
        graph = RecordedGraph._from_trace(trace, (), keys)
        outputs = iter(GraphOperator(graph, name_of(f), {}).invoke(()))

        def replace(leaf: object) -> object:
            if not isinstance(leaf, Tensor):
                return leaf
            output = next(outputs) if leaf._source is not None else next(outputs).detach()
            output._view = memory_view(leaf)  # it may be an argument, or a view of one
            return output

        return map_leaves(replace, result)

    return cast(F, functools.wraps(f, updated=())(checkpointed))
