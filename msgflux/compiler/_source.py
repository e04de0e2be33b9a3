"""Writes operations as Python.

The text holds only names that are made here. Whatever came from a user (a constant, a parameter,
a key, a function) is bound to such a name, and is never spelt out.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from msgflux.autodiff import Operation
from msgflux.autodiff.internal import Pending, identity, needed_for

_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum)
_WORTH_FREEING = 4096  # elements
_FITS_ANY_FLOAT = 65504


class Code(NamedTuple):
    function: Callable[..., Any]
    text: str


class Writer:
    """The lines of one function, and the objects that they refer to."""

    def __init__(self, **known: Any) -> None:
        self.lines: list[str] = []
        self._namespace = known
        self._names: dict[int, str] = {}

    def refer(self, value: object, stem: str = "c") -> str:
        """A name for the object."""
        if id(value) not in self._names:
            name = self._names[id(value)] = f"{stem}_{len(self._names)}"
            self._namespace[name] = value
        return self._names[id(value)]

    def define(self, name: str, arguments: Iterable[str]) -> Code:
        text = "\n    ".join([f"def {name}({', '.join(arguments)}):", *self.lines]) + "\n"
        exec(compile(text, "<msgflux.compile>", "exec"), self._namespace)
        return Code(self._namespace.pop(name), text)  # left there, it would be in a cycle


def as_tuple(names: Sequence[str]) -> str:
    return f"({', '.join(names)}{',' if len(names) == 1 else ''})"


def generate(
    name: str,
    operations: Sequence[Operation],
    values: Mapping[Hashable, Any],
    inputs: Sequence[Hashable],
    outputs: Sequence[Hashable | None],
    checks: Sequence[Hashable] = (),
) -> Code:
    """A function from arrays to a tuple of arrays. It never writes into one that it was given.

    Args:
        name: The name of the generated function.
        operations: The operations, in order. Those that are not needed are left out.
        values: For each key, its constant, or a `Pending` with its shape and dtype.
        inputs: The keys of the arguments. An operation that gives only these is not run.
        outputs: The keys of the results, or `None` for a result that is `None`.
        checks: Keys to compute although no result needs them.
    """
    given = set(inputs)
    operations = [one for one in operations if not given.issuperset(one.output_keys)]
    operations, outputs = _without_copies(needed_for([*outputs, *checks], operations), outputs)
    last_use = {key: step for step, one in enumerate(operations) for key in one.input_keys}
    last_use.update(dict.fromkeys([*inputs, *outputs], -1))
    private = _private(operations, values)
    writer = Writer()
    names: dict[Hashable, str] = {key: f"x{index}" for index, key in enumerate(inputs)}
    arguments = list(names.values())

    for step, operation in enumerate(operations):
        operands = [
            names.get(key) or writer.refer(_constant(values[key], operation, values))
            for key in operation.input_keys
        ]
        spent = [k for k in dict.fromkeys(operation.input_keys) if last_use[k] == step]
        result = values[operation.output_keys[0]]
        spare = [k for k in spent if k in private and _alike(values[k], result)]
        function = operation.primitive._forward
        if operation.params:
            function = partial(function, **operation.params)
        elif spare and _is_ufunc(operation) and function.signature is None:
            operands.append(f"out={names[spare[0]]}")
        for key in operation.output_keys:
            names[key] = names.get(key) or f"v{len(names) - len(inputs)}"
        targets = ", ".join(names[key] for key in operation.output_keys)
        callee = writer.refer(function, _stem(operation))
        writer.lines.append(f"{targets} = {callee}({', '.join(operands)})")
        large = [names[k] for k in spent if k in names and values[k].size >= _WORTH_FREEING]
        if large:
            writer.lines.append(f"del {', '.join(large)}")

    results = ["None" if k is None else names.get(k) or writer.refer(values[k]) for k in outputs]
    writer.lines.append(f"return {as_tuple(results)}")
    return writer.define(name, arguments)


def _without_copies(
    operations: Sequence[Operation], outputs: Sequence[Hashable]
) -> tuple[list[Operation], list[Hashable]]:
    """`identity` matters only to gradients."""
    same: dict[Hashable, Hashable] = {}
    kept = []
    for operation in operations:
        inputs = [same.get(key, key) for key in operation.input_keys]
        if operation.primitive is identity:
            same[operation.output_keys[0]] = inputs[0]
        else:
            kept.append(operation._replace(input_keys=inputs))
    return kept, [same.get(key, key) for key in outputs]


def _is_ufunc(operation: Operation) -> bool:
    forward = operation.primitive._forward
    return isinstance(forward, np.ufunc) and forward.nout == 1 and not operation.params


def _private(operations: Sequence[Operation], values: Mapping[Hashable, Any]) -> set[Hashable]:
    """The arrays that only ufuncs make and read. Any other function might keep a view."""
    made: set[Hashable] = set()
    shown: set[Hashable] = set()
    for operation in operations:
        if _is_ufunc(operation):
            made.update(operation.output_keys)
        else:
            shown.update(operation.input_keys)
    return {key for key in made - shown if values[key].size > 1}


def _alike(a: Pending, b: Pending) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype


def _constant(value: Any, operation: Operation, values: Mapping[Hashable, Any]) -> Any:
    """A Python number is converted once here, as NumPy would convert it on every call."""
    if type(value) in (int, float) and operation.primitive._forward in _ARITHMETIC:
        dtype = values[operation.output_keys[0]].dtype
        if dtype.kind == "f" and abs(value) <= _FITS_ANY_FLOAT:
            return np.array(value, dtype)
    return value


def _stem(operation: Operation) -> str:
    primitive = operation.primitive
    return primitive.name if not primitive._foreign and primitive.name.isidentifier() else "custom"
