"""Operations as data."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from msgflux.autodiff._apply import apply, infer
from msgflux.autodiff._derivative import Derivative, fresh, or_zeros, transpose_map
from msgflux.autodiff._dispatch import ufunc_version
from msgflux.autodiff._families import is_nonzero
from msgflux.autodiff._nests import leaves_of
from msgflux.autodiff._node import next_key
from msgflux.autodiff._operator import Operator
from msgflux.autodiff._pending import Pending, is_placeholder, resolve
from msgflux.autodiff._scope import GradBlock, grad_scope
from msgflux.autodiff._tensor import Tensor, as_tensor, own_array
from msgflux.autodiff._trace import Operation, Trace, needed_for
from msgflux.autodiff._types import Shaped, Wanted
from msgflux.errors import GradientError, GraphError, ShapeError, UsageError

_Specs = dict[Hashable, Pending]


def spec_like(example: ArrayLike | Pending) -> Pending:
    array = example if isinstance(example, Tensor | Pending) else own_array(example)
    return Pending(array.shape, array.dtype)


class RecordedGraph:
    """Operations in order, from inputs of fixed shapes and dtypes to outputs.

    A key is any hashable name for a value. Calling the graph runs it, and gives a tuple.

    Args:
        operations: The steps, in order. Each may use the inputs, the constants and earlier outputs.
        input_keys: The keys of the inputs, in the order in which they are passed.
        output_keys: The keys of the outputs, in order. An output's position is its slot.
        examples: One array for each input, of which only the shape and dtype are kept.
        constants: Fixed operands, by key. A parameter among them stays live, and gets its gradient.
    """

    def __init__(
        self,
        operations: Iterable[Operation],
        input_keys: Sequence[Hashable],
        output_keys: Sequence[Hashable],
        *,
        examples: Sequence[ArrayLike],
        constants: Mapping[Hashable, Any] | None = None,
    ) -> None:
        self.operations = tuple(map(_normalised, operations))
        self.input_keys = tuple(input_keys)
        self.output_keys = tuple(output_keys)
        self._constants = {
            key: value if isinstance(value, Tensor | int | float) else own_array(value)
            for key, value in (constants or {}).items()
        }
        self._fixed = 0  # how many leading inputs are primal values, in a linearized graph
        self._specs = self._check(examples)

    def _check(self, examples: Sequence[ArrayLike]) -> dict[Hashable, Any]:
        if len(examples) != len(self.input_keys):
            raise GraphError(
                f"There are {len(self.input_keys)} input keys, but {len(examples)} examples."
            )
        specs: dict[Hashable, Any] = {}

        def define(key: Hashable, spec: Any) -> None:
            if key in specs:
                raise GraphError(f"The key {key!r} names two values. Give each a key of its own.")
            specs[key] = spec

        def read(key: Hashable, reader: str) -> Any:
            if key not in specs:
                raise GraphError(
                    f"{reader} uses the key {key!r}, which is no input, constant or earlier "
                    "output. List each operation after those that it depends on."
                )
            return specs[key]

        for key, example in zip(self.input_keys, examples, strict=True):
            define(key, spec_like(example))
        for key, value in self._constants.items():
            define(key, spec_like(value) if isinstance(value, Tensor) else value)
        for primitive, inputs, outputs, params, _ in self.operations:
            if len(outputs) != primitive.outputs:
                raise GraphError(
                    f"{primitive.name} has {primitive.outputs} outputs, but was given the "
                    f"{len(outputs)} keys {outputs}."
                )
            operands = [read(key, primitive.name) for key in inputs]
            try:
                if getattr(primitive._forward, "nin", len(inputs)) != len(inputs):
                    raise TypeError("the count is wrong")  # a ufunc would write into an extra one
                found = infer(primitive, operands, params)
            except TypeError as error:
                raise GraphError(
                    f"{primitive.name} cannot take the operands {inputs}: {error}"
                ) from error
            for key, spec in zip(outputs, found, strict=True):
                define(key, Pending(*spec))
        if not self.output_keys:
            raise GraphError("A graph needs at least one output key.")
        for key in self.output_keys:
            read(key, "The graph's output")
        return specs

    @classmethod
    def from_primitive(cls, primitive: object, /, *examples: ArrayLike, **params: object) -> Self:
        """The graph of one operation. Its keys are `"x0"`, `"x1"`, ... and `"y0"`, `"y1"`, ..."""
        inputs = [f"x{index}" for index in range(len(examples))]
        outputs = [f"y{index}" for index in range(_operator(primitive).outputs)]
        return cls(
            [Operation(primitive, inputs, outputs, params)], inputs, outputs, examples=examples
        )

    @classmethod
    def from_function(cls, f: Callable[..., Any], /, *examples: ArrayLike) -> Self:
        """Trace a function on tensors that have the examples' shapes and dtypes, but no values.

        It returns a tensor or a tuple of them. Tensors that it closes over become constants.
        """
        return cls._traced(f, {next_key(): spec_like(example) for example in examples})

    @classmethod
    def _traced(
        cls, f: Callable[..., Any], inputs: Mapping[Hashable, Pending], fixed: int = 0
    ) -> Self:
        trace = Trace(abstract=True)
        with GradBlock(record=True, stage=trace):
            result = f(*(trace.placeholder(spec, key) for key, spec in inputs.items()))
            outputs = [trace.output_key(as_tensor(leaf)) for leaf in leaves_of(result)]
        graph = cls._from_trace(trace, tuple(inputs), outputs)
        captured = (value._data for value in graph._constants.values() if isinstance(value, Tensor))
        if not grad_scope.get().tracing and any(map(is_placeholder, captured)):
            raise GradientError(
                "The graph depends on a tensor that has no value. A graph to transpose must be "
                "linear, with no comparison or rounding of its inputs: linearize it first."
            )
        graph._fixed = fixed
        return graph

    @classmethod
    def _from_trace(
        cls, trace: Trace, inputs: Sequence[Hashable], outputs: Sequence[Hashable]
    ) -> Self:
        if not outputs:
            raise GraphError("The traced function returned no tensor.")
        graph = object.__new__(cls)  # the trace has checked each operation as it came
        graph.operations = tuple(needed_for(outputs, trace.operations))
        graph.input_keys, graph.output_keys, graph._fixed = tuple(inputs), tuple(outputs), 0
        used = dict.fromkeys([*inputs, *outputs])
        for operation in graph.operations:
            used.update(dict.fromkeys([*operation.input_keys, *operation.output_keys]))
        graph._constants, graph._specs = {}, {}
        for key in used:
            value = trace.values[key]
            graph._specs[key] = spec_like(value) if type(value) is Pending else value
            if key in trace.captured:
                graph._constants[key] = trace.as_seen(key)
            elif type(value) is not Pending:
                graph._constants[key] = value
        return graph

    def linearize(self, slots: Sequence[int] | None = None) -> RecordedGraph:
        """The graph of the derivative in forward mode.

        Its inputs are this graph's, then a tangent for each that is floating. Its outputs are the
        tangents of the given output slots, by default of all.
        """
        slots = range(len(self.output_keys)) if slots is None else slots
        for slot in slots:
            if not isinstance(slot, int) or not 0 <= slot < len(self.output_keys):
                raise GraphError(
                    f"There is no output slot {slot!r}: this graph's go from 0 to "
                    f"{len(self.output_keys) - 1}."
                )
        specs = {key: self._specs[key] for key in self.input_keys}
        varying = [spec.dtype.kind == "f" for spec in specs.values()]

        def derivative(*inputs: Tensor) -> list[Any]:
            supply = iter(inputs[len(specs) :])
            tangents = [next(supply) if varies else None for varies in varying]
            primals = dict(zip(specs, inputs, strict=False))
            found = self._derivative(primals, varying, slots, {}, lifted=True).push(tangents, True)
            return or_zeros(found, [self._specs[self.output_keys[slot]] for slot in slots])

        tangents: _Specs = {next_key(): spec for spec in specs.values() if spec.dtype.kind == "f"}
        return self._traced(derivative, {**specs, **tangents}, fixed=len(specs))

    def transpose(self) -> RecordedGraph:
        """The transpose of a linear graph. Of a linearized one, that is reverse mode.

        Its inputs are the primal ones, if any, then a cotangent for each output. Its outputs are
        the cotangents of the inputs in which this graph is linear.
        """
        fixed, linear = self.input_keys[: self._fixed], self.input_keys[self._fixed :]

        def transposed(*inputs: Tensor) -> list[Any]:
            primals, cotangents = inputs[: len(fixed)], inputs[len(fixed) :]
            examples = [self._specs[key] for key in linear]
            found = transpose_map(lambda x: self(*primals, *x), examples, cotangents)
            return or_zeros(found, examples)

        cotangents: _Specs = {next_key(): spec_like(self._specs[key]) for key in self.output_keys}
        specs = {key: self._specs[key] for key in fixed}
        graph = self._traced(transposed, {**specs, **cotangents}, fixed=len(fixed))
        if not fixed:
            self._refuse_offset()
        return graph

    def _refuse_offset(self) -> None:
        """A trace sees no values of captured tensors, so it cannot tell that one is added."""
        captured = {k: v._data for k, v in self._constants.items() if isinstance(v, Tensor)}
        if any(map(is_placeholder, captured.values())):
            return
        given = {key: resolve(value) for key, value in captured.items()}
        for key in self.input_keys:
            given[key] = np.zeros(self._specs[key].shape, self._specs[key].dtype)
        with np.errstate(all="ignore"):
            outputs = self._run(given)
        if any(map(is_nonzero, outputs)):
            raise GradientError(
                "Only a linear map can be transposed, but this graph is not linear: it does not "
                "take zeros to zeros. Leave out the constant term, or linearize it first."
            )

    def __call__(self, *inputs: ArrayLike) -> tuple[Tensor, ...]:
        """Run the operations, each through the tape as usual."""
        outputs = self._run(dict(zip(self.input_keys, self._checked(inputs), strict=True)))
        return tuple(map(as_tensor, outputs))

    def __repr__(self) -> str:
        names: dict[Hashable, str] = {}

        def show(keys: Iterable[Hashable]) -> str:
            return ", ".join(
                repr(self._constants[key])
                if isinstance(self._constants.get(key), int | float)
                else names.setdefault(key, key if isinstance(key, str) else f"%{len(names)}")
                for key in keys
            )

        inputs = ", ".join(f"{show([key])}: {self._specs[key]!r}" for key in self.input_keys)
        lines = [f"RecordedGraph({inputs}):"]
        for primitive, operands, outputs, _, _ in self.operations:
            call = f"{primitive.name}({show(operands)})"
            lines.append(f"{show(outputs)} = {call}")
        return "\n  ".join([*lines, f"return {show(self.output_keys)}"])

    def _checked(self, inputs: Sequence[ArrayLike]) -> list[Tensor]:
        if len(inputs) != len(self.input_keys):
            raise GraphError(f"The graph has {len(self.input_keys)} inputs, but got {len(inputs)}.")
        tensors = [as_tensor(value) for value in inputs]
        for key, tensor in zip(self.input_keys, tensors, strict=True):
            self._check_value(key, tensor, "input")
        return tensors

    def _check_value(self, key: Hashable, value: Shaped, what: str) -> None:
        spec, found = spec_like(self._specs[key]), Pending(value.shape, value.dtype)
        if (found.shape, found.dtype) != (spec.shape, spec.dtype):
            raise ShapeError(
                f"The {what} {key!r} must be {spec!r}, but is {found!r}. Check the "
                "order, or build the graph for these shapes."
            )

    def _run(
        self,
        given: Mapping[Hashable, Any],
        slots: Iterable[int] | None = None,
        known: Mapping[Hashable, Any] | None = None,
    ) -> list[Any]:
        """The outputs in these slots. No operation whose results are `known` is computed again."""
        wanted = self.output_keys if slots is None else [self.output_keys[slot] for slot in slots]
        operations = needed_for(wanted, self.operations)
        last_use = {key: step for step, one in enumerate(operations) for key in one.input_keys}
        last_use.update(dict.fromkeys(wanted, -1))
        values = {**self._constants, **given}
        for step, (primitive, inputs, outputs, params, detached) in enumerate(operations):
            operands = [values[key] for key in inputs]
            for index in detached:
                if isinstance(operands[index], Tensor):
                    operands[index] = operands[index].detach()
            result = None
            if known and all(key in known for key in outputs):
                result = primitive._packed([known[key] for key in outputs])
            result = apply(primitive, operands, params, result)
            values.update(zip(outputs, primitive._each(result), strict=True))
            for key in inputs:
                if last_use[key] == step:
                    values.pop(key, None)
        return [values[key] for key in wanted]

    def _derivative(
        self,
        given: Mapping[Hashable, Any],
        varying: Wanted,
        slots: Iterable[int],
        known: Mapping[Hashable, Any],
        *,
        lifted: bool,
    ) -> Derivative:
        """Run as far as these slots, recording, with respect to the given values that vary."""
        inputs = {
            key: fresh(given[key], lifted)
            for key, varies in zip(given, varying, strict=True)
            if varies
        }
        with GradBlock(record=True):
            outputs = self._run({**given, **inputs}, slots, known)
        return Derivative([inputs.get(key) for key in given], outputs)


def _operator(primitive: object) -> Operator:
    found = ufunc_version(primitive) if isinstance(primitive, np.ufunc) else primitive
    if not isinstance(found, Operator):
        raise UsageError(
            f"{primitive!r} is no primitive. Give a Primitive or a simple ufunc, or trace it with "
            "RecordedGraph.from_function."
        )
    return found


def _normalised(operation: Operation) -> Operation:
    primitive, inputs, outputs, params, detached = Operation(*operation)
    return Operation(
        _operator(primitive), tuple(inputs), tuple(outputs), dict(params), tuple(detached)
    )
