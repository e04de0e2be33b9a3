"""The backward pass of a graph, as more operations on the values of its forward pass."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from msgflux.autodiff import Operation, RecordedGraph, Tensor
from msgflux.autodiff.internal import (
    Array,
    Constant,
    GradScope,
    GraphOperator,
    Operator,
    Pending,
    Trace,
    as_tensor,
    data_of,
    fit_to,
    grad_scope,
    needed_for,
    next_key,
    resolve,
)
from msgflux.compiler._passes import merge_repeats


class Reverse(NamedTuple):
    """Operations that read the graph's keys and the `seeds`, and give the inputs' `cotangents`."""

    operations: list[Operation]
    values: dict[Hashable, Any]
    seeds: Sequence[Hashable]
    cotangents: list[Hashable | None]


def reverse(
    graph: RecordedGraph, origins: Mapping[Hashable, int], wanted: int, slots: Sequence[int]
) -> Reverse:
    """Trace the rules, from the outputs in `slots` to the inputs whose bits are in `wanted`."""
    trace, seeds = Trace(abstract=True), [next_key() for _ in slots]
    token = grad_scope.set(GradScope(None, False, trace))
    try:
        primals = {
            key: trace.placeholder(spec, key).detach() if type(spec) is Pending else spec
            for key, spec in graph._specs.items()
        }
        found: dict[Hashable, Tensor] = {}

        def add(key: Hashable, part: Tensor) -> None:
            found[key] = found[key] + part if key in found else part

        for slot, seed in zip(slots, seeds, strict=True):
            key = graph.output_keys[slot]
            add(key, trace.placeholder(graph._specs[key], seed).detach())
        for operation in reversed(graph.operations):
            flows = [
                index not in operation.detached and bool(origins.get(key, 0) & wanted)
                for index, key in enumerate(operation.input_keys)
            ]
            given = [found.get(key) for key in operation.output_keys]
            if any(flows) and any(one is not None for one in given):
                parts = _pull(operation, given, primals, flows)
                for key, flow, part in zip(operation.input_keys, flows, parts, strict=False):
                    if flow and part is not None:
                        add(key, as_tensor(fit_to(part, primals[key], operation.primitive.name)))
        ends = [trace.output_key(found[k]) if k in found else None for k in graph.input_keys]
    finally:
        grad_scope.reset(token)

    needed = needed_for(ends, trace.operations)
    values = {**trace.values, **graph._specs}
    used = {key for operation in needed for key in operation.input_keys}
    values.update((k, resolve(data_of(t))) for k, t in trace.captured.items() if k in used)
    operations, renamed = merge_repeats(needed, values)
    return Reverse(operations, values, seeds, [renamed.get(key, key) for key in ends])


def _pull(
    operation: Operation, given: list[Any], primals: Mapping[Hashable, Any], flows: list[bool]
) -> Sequence[Any]:
    primitive: Operator = operation.primitive
    operands = [primals[key] for key in operation.input_keys]
    outputs = [primals[key] for key in operation.output_keys]

    def rule(given: list[Any], outputs: list[Any], operands: list[Any]) -> Sequence[Any]:
        cotangent, output = primitive._packed(given), primitive._packed(outputs)
        return primitive._pull(cotangent, output, operands, flows, operation.params)

    if not primitive._foreign or isinstance(primitive, GraphOperator):
        return rule(given, outputs, operands)

    # Users' rules may read values, or state of their own, so each call runs them on its arrays.
    chosen = [index for index, flow in enumerate(flows) if flow]
    present = [one is not None for one in given]
    specs = [(operands[index].shape, operands[index].dtype) for index in chosen]

    def run(*arrays: Array) -> Any:
        supply = iter(arrays)
        cotangents = [next(supply) if one else None for one in present]
        results, values = [next(supply) for _ in present], list(supply)
        parts = rule(cotangents, results, values)
        fitted = [
            np.zeros(*spec) if parts[n] is None else fit_to(parts[n], values[n], primitive.name)
            for n, spec in zip(chosen, specs, strict=True)
        ]
        return fitted[0] if len(fitted) == 1 else tuple(fitted)

    step = Constant("rule", run, lambda *_: specs[0] if len(specs) == 1 else specs, len(specs))
    found = step(*(one for one in given if one is not None), *outputs, *operands)
    supply = iter(step._each(found))
    return [next(supply) if flow else None for flow in flows]
