"""Stochastic gradient descent."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from msgflux.autodiff.internal import Array
from msgflux.errors import ArgumentError
from msgflux.nn import Parameter
from msgflux.optim._optimizer import Optimizer, blocks, finite, flag
from msgflux.optim._pack import State


class SGD(Optimizer):
    """Steps against the gradient, or against a running sum of gradients.

    Args:
        params: The parameters to update.
        lr: The learning rate.
        momentum: The share of the running sum that is kept at each step.
        dampening: The share of each gradient, after the first, left out of the running sum.
        weight_decay: The share of each parameter that is added to its gradient.
        nesterov: Whether to look one step ahead. It needs momentum, and no dampening.
    """

    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool

    _kind = "SGD"
    _checks: ClassVar = {
        "lr": finite,
        "momentum": finite,
        "dampening": finite,
        "weight_decay": finite,
        "nesterov": flag,
    }
    _layouts = ({"momentum_buffer"},)

    def __init__(
        self,
        params: Iterable[Parameter],
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, lr, momentum, dampening, weight_decay, nesterov)

    def _checked(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        checked = super()._checked(settings)
        if checked["nesterov"] and (checked["dampening"] or not checked["momentum"]):
            raise ArgumentError("nesterov=True needs a momentum above 0, and a dampening of 0.")
        return checked

    def _update(self, value: Array, grad: Array, state: State) -> Array:
        result = np.empty_like(value)
        first = self.momentum and not state
        if first:
            state["momentum_buffer"] = np.empty_like(value)
        velocities = state.get("momentum_buffer", result)  # unused without momentum
        for work, old, g, velocity in blocks(result, value, grad, velocities):
            if self.weight_decay:
                g = np.add(g, np.multiply(old, self.weight_decay, work), work)
            if first:
                velocity[...] = g
            elif self.momentum:
                velocity *= self.momentum
                velocity += np.multiply(g, 1 - self.dampening, work) if self.dampening else g
            if self.momentum:
                g = np.add(g, velocity * self.momentum, work) if self.nesterov else velocity
            np.subtract(old, np.multiply(g, self._lr, work), work)
        return result
