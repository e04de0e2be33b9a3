"""Stochastic gradient descent."""

from typing import ClassVar

import numpy as np

from msgflux.autodiff.internal import Array
from msgflux.basics.internal import finite
from msgflux.errors import ArgumentError
from msgflux.optim._group import Settings
from msgflux.optim._optimizer import Optimizer, Params, Setting, blocks, flag
from msgflux.optim._pack import State


class SGD(Optimizer):
    """Steps against the gradient, or against a running sum of gradients.

    Args:
        params: The parameters to update, or a list of groups of them. A group is a dict of
            `"params"` and the settings in which it differs.
        lr: The learning rate.
        momentum: The share of the running sum that is kept at each step.
        dampening: The share of each gradient, after the first, left out of the running sum.
        weight_decay: The share of each parameter that is added to its gradient.
        nesterov: Whether to look one step ahead. It needs momentum, and no dampening.
    """

    momentum = Setting[float]()
    dampening = Setting[float]()
    weight_decay = Setting[float]()
    nesterov = Setting[bool]()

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
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, lr, momentum, dampening, weight_decay, nesterov)

    @classmethod
    def _checked(cls, settings: Settings) -> Settings:
        checked = super()._checked(settings)
        if checked["nesterov"] and (checked["dampening"] or not checked["momentum"]):
            raise ArgumentError("nesterov=True needs a momentum above 0, and a dampening of 0.")
        return checked

    @classmethod
    def _update(cls, value: Array, grad: Array, state: State, settings: Settings) -> Array:
        lr, momentum, dampening, weight_decay, nesterov = settings.values()
        result = np.empty_like(value)
        first = momentum and not state
        if first:
            state["momentum_buffer"] = np.empty_like(value)
        velocities = state.get("momentum_buffer", result)  # unused without momentum
        for work, old, g, velocity in blocks(result, value, grad, velocities):
            if weight_decay:
                g = np.add(g, np.multiply(old, weight_decay, work), work)
            if first:
                velocity[...] = g
            elif momentum:
                velocity *= momentum
                velocity += np.multiply(g, 1 - dampening, work) if dampening else g
            if momentum:
                g = np.add(g, velocity * momentum, work) if nesterov else velocity
            np.subtract(old, np.multiply(g, lr, work), work)
        return result
