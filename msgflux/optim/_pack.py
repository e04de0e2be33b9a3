"""Small parameters, updated as one: starting NumPy on each would cost more than the arithmetic."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from msgflux.nn._parameter import Parameter

State = dict[str, Any]


class Pack:
    """Holds the states of its parameters laid end to end, until `unpack` hands them back."""

    def __init__(self, parameters: Sequence[Parameter], states: Sequence[State]) -> None:
        self._parameters, self._states = parameters, states
        edges = accumulate((parameter.size for parameter in parameters), initial=0)
        self._parts = [slice(start, stop) for start, stop in pairwise(edges)]
        self._state = {
            name: first if name == "step" else np.concatenate([s[name] for s in states], None)
            for name, first in states[0].items()
        }

    @staticmethod
    def fits(parameters: Sequence[Parameter], states: Sequence[State]) -> bool:
        """Whether there are several, and one rule with one set of numbers updates them all."""
        pairs = zip(parameters, states, strict=True)
        kinds = {(one.dtype, frozenset(state), state.get("step")) for one, state in pairs}
        return len(parameters) > 1 and len(kinds) == 1

    def step(self, update: Callable[[Any, Any, State], Any], grads: Sequence[Any]) -> None:
        values = [parameter._data for parameter in self._parameters]
        result = update(np.concatenate(values, None), np.concatenate(grads, None), self._state)
        result.setflags(write=False)  # the parameters' views would give access to it
        for parameter, part, old in zip(self._parameters, self._parts, values, strict=True):
            parameter._adopt(result[part].reshape(old.shape))

    def unpack(self) -> None:
        for parameter, part, state in zip(self._parameters, self._parts, self._states, strict=True):
            for name, whole in self._state.items():
                state[name] = whole if name == "step" else whole[part].reshape(parameter.shape)
