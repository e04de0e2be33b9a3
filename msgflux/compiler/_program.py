"""One trace, as generated code that is a single node on a tape."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from msgflux.autodiff import RecordedGraph, Tensor
from msgflux.autodiff.internal import (
    UNTRACKED,
    Array,
    GraphOperator,
    Params,
    Pending,
    Seed,
    Trace,
    Wanted,
    any_tensor,
    apply,
    as_tensor,
    data_of,
    grad_scope,
    needed_for,
    resolve,
    source_of,
    wrap,
)
from msgflux.compiler._passes import gradient_origins, merge_repeats
from msgflux.compiler._reverse import Reverse, reverse
from msgflux.compiler._source import Code, Writer, as_tuple, generate
from msgflux.errors import MsgfluxError

Input = Tensor | Array | np.generic

K = TypeVar("K")
V = TypeVar("V")

_MAX_VARIANTS = 16


class _Forward(NamedTuple):
    """It gives the outputs, and then the values that backward reads, whose keys are `saved`."""

    code: Code
    saved: tuple[Hashable, ...]


class Program:
    """Its operands are the call's arrays, then the tensors that it captured, then random seeds.

    A set of operands is an int, with one bit for each by position.

    Args:
        name: What its node is called.
        trace: An abstract trace that has ended.
        inputs: The keys of the trace's placeholders.
        outputs: The keys of the trace's results.
        borrowed: For each input, whether it comes as an array, which its owner may change.
    """

    def __init__(
        self,
        name: str,
        trace: Trace,
        inputs: Sequence[Hashable],
        outputs: Sequence[Hashable],
        borrowed: Sequence[bool],
    ) -> None:
        self.name, self._borrowed = name, borrowed
        checks = [o.output_keys[0] for o in trace.operations if o.primitive.name == "check_indices"]
        needed = needed_for([*outputs, *checks], trace.operations)
        used = {*outputs, *(key for operation in needed for key in operation.input_keys)}
        seeds, captured = [], {}
        for key, tensor in list(trace.captured.items()):
            if type(tensor) is Seed:  # also an unused one, which moves the stream along
                seeds.append(key)
            elif key in used and type(tensor) is Tensor and source_of(tensor) is None:
                trace.values[key] = resolve(data_of(tensor))
            elif key in used:
                captured[key] = tensor
        trace.captured = {}
        trace.operations, renamed = merge_repeats(needed, trace.values)
        outputs = [renamed.get(key, key) for key in outputs]
        self._checks = [renamed.get(key, key) for key in checks]
        self.graph = graph = RecordedGraph._from_trace(
            trace, [*inputs, *captured, *seeds], [*outputs, *self._checks]
        )
        graph.output_keys = tuple(outputs)
        self._draws = len(seeds)
        self._captured = list(captured.values())
        self._origins = gradient_origins(graph.operations, graph.input_keys, graph._specs)
        self._output_origins = [self._origins.get(key, 0) for key in outputs]
        self._differentiable = 0
        for bits in self._output_origins:
            self._differentiable |= bits
        self.bits = [1 << index for index in range(len(graph.input_keys))]
        self._forwards: dict[int, _Forward] = {}
        self._backwards: dict[tuple[int, int, tuple[int, ...]], Code | None] = {}

    def record(self, inputs: Sequence[Input]) -> list[Tensor]:
        """Run it through `apply`, so that any tape sees it."""
        scope = grad_scope.get()
        seeds = [Seed() for _ in range(self._draws)]
        operands = [*map(as_tensor, inputs), *self._captured, *seeds]
        varying = 0
        for index, operand in enumerate(operands):
            if source_of(operand) is not None:
                if self._differentiable >> index & 1:
                    varying |= 1 << index
                else:
                    operands[index] = operand.detach()
        invocation = _Invocation(self, 0 if scope.recording is None else varying)
        outputs = invocation._each(apply(invocation, operands, {}))
        pairs = zip(outputs, self._output_origins, strict=True)
        return [y if bits & varying else as_tensor(y).detach() for y, bits in pairs]

    @cached_property
    def run(self) -> Callable[..., Sequence[Tensor]]:
        """`run(paused, *inputs)` does what `record` would where nothing records or defers."""
        writer = Writer(resolve=resolve, wrap=wrap, Seed=Seed, UNTRACKED=UNTRACKED)
        names = [f"x{index}" for index in range(len(self._borrowed))]
        arrays = [name for name, borrowed in zip(names, self._borrowed, strict=True) if borrowed]
        if any(operation.primitive._foreign for operation in self.graph.operations):
            writer.lines += [f"{name} = {name}.copy()" for name in arrays]  # it may keep them
        values = [name if name in arrays else f"resolve({name}._data)" for name in names]
        for tensor in self._captured:
            data = f"{writer.refer(tensor)}._data"
            values.append(f"resolve({data})" if type(data_of(tensor)) is Pending else data)
        values += ["Seed()._data"] * self._draws
        outputs = [f"y{slot}" for slot in range(len(self._output_origins))]
        forward = writer.refer(self.forward(0).code.function)
        writer.lines.append(f"{as_tuple(outputs)} = {forward}({', '.join(values)})")

        operands, results = [*names, *map(writer.refer, self._captured)], []
        for y, bits in zip(outputs, self._output_origins, strict=True):
            if arrays:
                shared = " or ".join([f"{y}.base is not None", *(f"{y} is {x}" for x in arrays)])
                writer.lines.append(f"if {shared}: {y} = {y}.copy('K')")
            sources = [x for n, x in enumerate(operands) if bits >> n & 1 and x not in arrays]
            tracked = " or ".join(f"{x}._source" for x in sources) or "False"
            results.append(f"wrap({y}, UNTRACKED if not paused and ({tracked}) else None)")
        writer.lines.append(f"return {as_tuple(results)}")
        return writer.define("run", ["paused", *names]).function

    def source(self) -> str:
        """Both passes, as they are when every floating operand needs a gradient."""
        varying = self._differentiable
        code = self.backward(varying, varying, self._slots(varying)) if varying else None
        return self.forward(varying).code.text + ("" if code is None else f"\n{code.text}")

    def forward(self, varying: int) -> _Forward:
        """The forward pass that prepares for the gradients of the operands with these bits."""
        found = self._forwards.get(varying)
        if found is None:
            graph, slots = self.graph, self._slots(varying)
            traced = self._reverse(varying, slots) if varying else None
            read = {k for one in traced.operations for k in one.input_keys} if traced else set()
            # Users' code may not give the same again, so a fallback must not run it twice.
            saved = tuple(
                key
                for operation in graph.operations
                if not read.isdisjoint(operation.output_keys)
                or (varying and operation.primitive._foreign)
                for key in operation.output_keys
            )
            outputs = [*graph.output_keys, *saved]
            code = generate(
                "forward", graph.operations, graph._specs, graph.input_keys, outputs, self._checks
            )
            found = _keep(self._forwards, varying, _Forward(code, saved))
            if varying:
                _keep(
                    self._backwards, (varying, varying, slots), self._backward_code(traced, saved)
                )
        return found

    def backward(self, varying: int, wanted: int, slots: tuple[int, ...]) -> Code | None:
        """From operands, saved values and seeds to cotangents. `None` if it cannot be traced."""
        saved = self.forward(varying).saved
        try:
            return self._backwards[varying, wanted, slots]
        except KeyError:
            code = self._backward_code(self._reverse(wanted, slots), saved)
            return _keep(self._backwards, (varying, wanted, slots), code)

    def _slots(self, varying: int) -> tuple[int, ...]:
        return tuple(slot for slot, bits in enumerate(self._output_origins) if bits & varying)

    def _reverse(self, wanted: int, slots: Sequence[int]) -> Reverse | None:
        try:
            return reverse(self.graph, self._origins, wanted, slots)
        except MsgfluxError:  # a rule needs values, or refuses: it gets its turn in backward
            return None

    def _backward_code(self, traced: Reverse | None, saved: Sequence[Hashable]) -> Code | None:
        if traced is None:
            return None
        operations = [*self.graph.operations, *traced.operations]
        inputs = [*self.graph.input_keys, *saved, *traced.seeds]
        return generate("backward", operations, traced.values, inputs, traced.cotangents)


def _keep(variants: dict[K, V], key: K, value: V) -> V:
    if len(variants) >= _MAX_VARIANTS:
        variants.clear()
    variants[key] = value
    return value


class _Invocation(GraphOperator):
    """One call of a program. It holds what its forward pass saved, for as long as its node."""

    _foreign = False  # its operands are all tensors, so `apply` has nothing to copy

    def __init__(self, program: Program, varying: int) -> None:
        self.name, self.graph = program.name, program.graph
        self.keys, self.outputs = self.graph.input_keys, len(self.graph.output_keys)
        self._program, self._varying = program, varying
        self._pass = program.forward(varying)
        self._saved: Sequence[Array] = ()

    @property
    def retained(self) -> Mapping[Hashable, Array]:  # type: ignore[override]
        return dict(zip(self._pass.saved, self._saved, strict=False))

    def _forward(self, *values: Array) -> Any:
        results = self._pass.code.function(*values)
        self._saved = results[self.outputs :]
        return results[0] if self.outputs == 1 else results[: self.outputs]

    def _pull(
        self, cotangent: Any, output: Any, values: Sequence[Any], wanted: Wanted, params: Params
    ) -> Sequence[Any]:
        slots: tuple[int, ...]
        given: Sequence[Any]
        if self.outputs == 1:
            slots, given, lifted = (0,), (cotangent,), isinstance(cotangent, Tensor)
        else:
            slots = tuple([slot for slot, one in enumerate(cotangent) if one is not None])
            given, lifted = [cotangent[slot] for slot in slots], any_tensor(cotangent)
        if not lifted:
            bits = sum(compress(self._program.bits, wanted))
            code = self._program.backward(self._varying, bits, slots)
            if code is not None:
                return code.function(*values, *self._saved, *given)  # type: ignore[no-any-return]
        return super()._pull(cotangent, output, values, wanted, params)
