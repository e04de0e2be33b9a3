"""Small parameters, updated as one: starting NumPy on each would cost more than the arithmetic."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from operator import is_
from typing import Any

import numpy as np

from msgflux.autodiff.internal import Array, data_of
from msgflux.nn import Parameter
from msgflux.nn.internal import adopt

State = dict[str, Any]


class Pack:
    """Holds the states of its parameters laid end to end, until `unpack` hands them back."""

    def __init__(self, parameters: Sequence[Parameter], states: Sequence[State]) -> None:
        self._parameters, self._states = parameters, states
        edges = accumulate((parameter.size for parameter in parameters), initial=0)
        self._parts = [slice(start, stop) for start, stop in pairwise(edges)]
        self._views: list[Array | None] = [None]  # what the last step gave the parameters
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

    def step(self, update: Callable[[Array, Array, State], Array], grads: Sequence[Array]) -> None:
        values = list(map(data_of, self._parameters))
        if not all(map(is_, values, self._views)):  # the first step, or one was assigned since
            self._whole = np.concatenate(values, None)
        joined = np.empty_like(self._whole)
        for part, grad in zip(self._parts, grads, strict=True):  # quicker than `concatenate`
            joined[part] = grad.ravel()
        whole = self._whole = update(self._whole, joined, self._state)
        whole.setflags(write=False)  # the parameters' views would give access to it
        self._views = []
        for parameter, part, old in zip(self._parameters, self._parts, values, strict=True):
            view = whole[part].reshape(old.shape)
            adopt(parameter, view)
            self._views.append(view)

    def unpack(self) -> None:
        for parameter, part, state in zip(self._parameters, self._parts, self._states, strict=True):
            for name, whole in self._state.items():
                state[name] = whole if name == "step" else whole[part].reshape(parameter.shape)
