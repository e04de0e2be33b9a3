"""Walks recorded nodes: backward with cotangents, or forward with tangents.

A sweep runs the rules on plain arrays. A *lifted* one runs them on tensors instead, so that its
own arithmetic is recorded or traced, which is all that higher derivatives take.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from time import perf_counter_ns
from typing import Any

import numpy as np
from numpy import ndarray

from msgflux.autodiff._messages import not_linear
from msgflux.autodiff._node import GradNode, Listener, Slot, Source, slot_source
from msgflux.autodiff._pending import Pending, is_placeholder, resolve
from msgflux.autodiff._sums import long_sum
from msgflux.autodiff._tensor import Value, wrap
from msgflux.autodiff._types import Array, Shaped, Wanted
from msgflux.errors import ShapeError

_COMPUTED = (ndarray, np.float32, np.float64)  # the usual outputs, which need no unpacking
_RECORDING = attrgetter("_recording")


class Path:
    """The part of the graph that leads from some sources to some targets, inputs first.

    The order follows from the graph's shape alone, not from which task ran first. So sums are
    rounded alike, and a gradient is the same to the last bit, however the work was scheduled.

    Args:
        targets: The sources of the values at which the path ends.
        sources: The keys of the values at which the path starts, or `None` for every leaf.

    Attributes:
        starts: By key, the values behind which it does not look. They are not among its `steps`.
    """

    def __init__(self, targets: Iterable[Source], sources: Collection[int] | None = None) -> None:
        # Nothing older than the oldest source can depend on a source.
        floor = min(sources, default=0) if sources is not None else 0
        found: set[int] = set()
        steps: list[Source] = []
        starts: dict[int, Source] = {}
        stack: list[Any] = list(targets)  # a None lies on each step whose inputs are being listed
        while stack:
            step = stack.pop()
            if step is None:
                steps.append(stack.pop())
            elif (key := step._key) <= floor or not step._inputs:
                starts[key] = step
            elif key not in found:
                found.add(key)
                stack += step, None
                for source in step._inputs:
                    if source is not None:
                        if source._inputs:
                            stack.append(source)
                        else:
                            starts[source._key] = source
        self.steps, self.starts = steps, starts
        self.pruned = sources is not None and not all(key in sources for key in starts)
        if self.pruned and sources is not None:
            self.steps, found = [], {key for key in starts if key in sources}
            for step in steps:
                if step._key in sources or any(one and one._key in found for one in step._inputs):
                    self.steps.append(step)
                    found.add(step._key)
        self.keys = found  # of the steps, and if it is pruned, of the starts that are left

    def wanted(self, node: Source) -> Wanted:
        """For each operand, something true if it lies on the path."""
        if not self.pruned:
            return node._inputs
        return [source is not None and source._key in self.keys for source in node._inputs]


class Profile:
    """Measures a backward sweep for the tapes that recorded its nodes."""

    def __init__(self, listeners: Collection[Listener], watched: Collection[int]) -> None:
        self._listeners = listeners
        self._watched = watched
        self._squares: dict[int, float] = {}
        self._elapsed: dict[int | None, int] = {}
        self._call_id: int | None = None
        self._since = perf_counter_ns()

    @classmethod
    def of(cls, path: Path) -> Profile | None:
        listeners: set[Listener] = set()
        watched: set[int] = set()
        for recording in set(map(_RECORDING, path.steps)):
            for listener in recording.listeners:
                listeners.add(listener)
                watched.update(listener.watched)
        return cls(listeners, watched) if watched else None

    def visit(self, step: Source, cotangent: Any) -> None:
        if step._key in self._watched:
            self._squares[step._key] = _sum_of_squares(cotangent)
        call_id = step._call_id if type(step) is GradNode else None
        if call_id != self._call_id:
            self.charge_to(call_id)

    def finish(self, found: Mapping[int, Array]) -> None:
        """`found` has the cotangents of the leaves, which a call may have returned as they are."""
        self.charge_to(None)
        for key in found.keys() & self._watched:
            self._squares[key] = _sum_of_squares(found[key])
        for listener in self._listeners:
            listener.report(self._squares, self._elapsed)

    def charge_to(self, call_id: int | None) -> None:
        """Count the time from now on as that call's."""
        now = perf_counter_ns()
        self._elapsed[self._call_id] = self._elapsed.get(self._call_id, 0) + now - self._since
        self._call_id, self._since = call_id, now


def _sum_of_squares(array: Array) -> float:
    if not array.shape:
        return (number := float(array)) * number
    total = float(np.vdot(array, array))
    if not 1e-30 < total < 1e30 or array.dtype.itemsize < 4:  # the squares may not fit the dtype
        array = np.asarray(array, np.float64)
        total = float(np.vdot(array, array))
    return total


class AwaitedCotangents:
    """What a rule returns if its cotangents are being computed elsewhere.

    The sweep goes on until it needs them, so that several such rules run side by side.
    """

    def __init__(self, wait: Callable[[], Sequence[Any]]) -> None:
        self.wait = wait


def _collect(
    awaited: list[tuple[GradNode, AwaitedCotangents]],
    cotangents: dict[int, Any],
    profile: Profile | None,
) -> None:
    for node, later in awaited:
        if profile is not None:
            profile.charge_to(node._call_id)
        for source, part in zip(node._inputs, later.wait(), strict=True):
            if source is not None and part is not None:
                earlier = cotangents.get(source._key)
                cotangents[source._key] = part if earlier is None else earlier + part
    awaited.clear()


def pull_back(
    path: Path,
    cotangents: dict[int, Any],
    keep: Collection[int] = (),
    *,
    lifted: bool = False,
    linear: bool = False,
    profile: Profile | None = None,
) -> dict[int, Any]:
    """Carry cotangents, by key, from the end of a path to its leaves and the keys in `keep`.

    With `linear`, the path is a traced linear map, and its transpose rules are used.
    """
    usual = not (lifted or linear)
    awaited: list[tuple[GradNode, AwaitedCotangents]] = []
    due = -1  # the newest key whose cotangent is awaited
    for step in reversed(path.steps):
        key = step._key
        if key <= due:
            _collect(awaited, cotangents, profile)
            due = -1
        cotangent = cotangents.get(key)
        if cotangent is None:
            continue
        if profile is not None:
            profile.visit(step, cotangent)
        if type(step) is GradNode:
            inputs, wanted = step._inputs, path.wanted(step)
            if not any(wanted):
                continue
            primitive, values, output = step._primitive, step._values, step._output
            if not usual or type(output) not in _COMPUTED:
                values, output = _operands(step, lifted)
            parts: Any
            if linear:
                parts = _transposed(step, cotangent, output, values, wanted)
            else:
                parts = primitive._pull(cotangent, output, values, wanted, step._params)
            if type(parts) is AwaitedCotangents:
                awaited.append((step, parts))
                due = max(due, *(source._key for source in inputs if source is not None))
                parts = ()
            for index, part in enumerate(parts):
                if part is not None and wanted[index] and (source := inputs[index]) is not None:
                    value, source_key = values[index], source._key
                    if part.shape != value.shape or part.dtype is not value.dtype:
                        part = fit_to(part, value, primitive.name)
                    earlier = cotangents.get(source_key)
                    cotangents[source_key] = part if earlier is None else earlier + part
        elif type(step) is Slot:
            slots = cotangents.setdefault(step.node._key, [None] * len(step.node._slot_keys))
            slots[step.index] = cotangent
        if key not in keep:
            del cotangents[key]
    if awaited:
        _collect(awaited, cotangents, profile)
    return cotangents


def _transposed(
    node: GradNode, cotangent: Any, output: Any, values: Sequence[Any], wanted: Wanted
) -> Sequence[Any]:
    if any(is_placeholder(x) and not want for x, want in zip(values, wanted, strict=True)):
        raise not_linear(node._primitive.name)  # such as a mask made from a tangent
    return node._primitive._transposed(cotangent, output, values, wanted, node._params)


def push_forward(path: Path, tangents: dict[int, Any], *, lifted: bool = False) -> dict[int, Any]:
    """Carry tangents, by key, from the start of a path to every value on it."""
    for step in path.steps:
        if type(step) is not GradNode or step._key in tangents:
            continue
        given = [source and tangents.get(source._key) for source in step._inputs]
        if all(tangent is None for tangent in given):
            continue
        primitive = step._primitive
        values, output = _operands(step, lifted)
        if primitive.outputs == 1:
            results = [(step._key, primitive._push(given, output, values, step._params), output)]
        else:
            needed = [key in path.keys for key in step._slot_keys]
            pushed = primitive._push_slots(given, output, values, needed, step._params)
            results = list(zip(step._slot_keys, pushed, output, strict=True))
        for key, tangent, value in results:
            if tangent is not None:
                tangents[key] = expand_to(tangent, value, primitive.name)
    return tangents


def _operands(node: GradNode, lifted: bool) -> tuple[Sequence[Any], Any]:
    values, output = node._values, node._output
    if lifted:
        values = [_lift(value, source) for value, source in zip(values, node._inputs, strict=True)]
        if node._slot_keys:
            return values, tuple(
                _lift(value, slot_source(node, slot) if value.dtype.kind == "f" else None)
                for slot, value in enumerate(output)
            )
        return values, wrap(output, node)
    outputs = [_computed(value) for value in node._primitive._each(output)]
    return [_computed(value) for value in values], node._primitive._packed(outputs)


def _lift(value: Any, source: Source | None) -> Any:
    return value if source is None and type(value) is not Pending else wrap(value, source)


def _computed(value: Any) -> Any:
    """The array, except for the placeholders of a linear map, whose rules read only shapes."""
    return resolve(value) if type(value) is Pending and value.operation else value


def _misfit(name: str, found: Shaped, value: Shaped) -> ShapeError:
    return ShapeError(
        f"A rule of {name} gave a derivative of shape {found.shape} for a value of shape "
        f"{value.shape}. Return one of the value's shape."
    )


def fit_to(cotangent: Value, value: Shaped, name: str) -> Value:
    """Undo the broadcasting and the promotion that an operand went through."""
    shape, found = value.shape, cotangent.shape
    if found != shape:
        extra = len(found) - len(shape)
        if extra < 0 or any(n not in (1, m) for n, m in zip(shape, found[extra:], strict=True)):
            raise _misfit(name, cotangent, value)
        stretched = (extra + axis for axis, n in enumerate(shape) if n != found[extra + axis])
        cotangent = long_sum(cotangent, (*range(extra), *stretched))
        if cotangent.shape != shape:
            cotangent = cotangent.reshape(shape)
    return cotangent if cotangent.dtype == value.dtype else cotangent.astype(value.dtype)


def expand_to(tangent: Value, value: Shaped, name: str) -> Value:
    """Give a tangent the shape and dtype of its value."""
    if tangent.shape != value.shape:
        try:
            tangent = np.broadcast_to(tangent, value.shape)
        except ValueError:
            raise _misfit(name, tangent, value) from None
    return tangent if tangent.dtype == value.dtype else tangent.astype(value.dtype)
