"""The graph that backward walks. Edges point only at older values, so it holds no cycle."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from msgflux.autodiff._operator import Operator
    from msgflux.autodiff._scope import Recording

# Keys only grow, so sorting by key puts every value after those that it was computed from.
next_key = itertools.count(1).__next__


class Source:
    """Where the gradient of one value goes."""

    __slots__ = ("inputs", "key", "recording")

    key: int
    inputs: Sequence[Source | None]
    recording: Recording | None


class Leaf(Source):
    """The source of a tensor that was made, not computed."""

    __slots__ = ("grad",)

    def __init__(self) -> None:
        self.key = next_key()
        self.inputs = ()
        self.recording = None
        self.grad: Any = None


# Marks a value computed from a parameter with nothing recording. Its gradient has nowhere to go.
UNTRACKED = Leaf()


class GradNode(Source):
    """One recorded invocation, shared by all of its outputs."""

    __slots__ = ("_call_id", "_output", "_params", "_primitive", "_slot_keys", "_values")

    def __init__(
        self,
        primitive: Operator,
        values: Sequence[Any],
        params: Mapping[str, Any],
        inputs: Sequence[Source | None],
        output: Any,
        recording: Recording,
        call_id: int | None,
    ) -> None:
        self.key = next_key()
        self.inputs = inputs
        self.recording = recording
        self._primitive = primitive
        self._values = values
        self._params = params
        self._output = output
        self._call_id = call_id
        self._slot_keys: tuple[int, ...] = ()  # only with several outputs


class Slot(Source):
    """One output of a node that has several."""

    __slots__ = ("index", "node")

    def __init__(self, node: GradNode, index: int) -> None:
        self.key = node._slot_keys[index]
        self.inputs = (node,)
        self.recording = node.recording
        self.node = node
        self.index = index
