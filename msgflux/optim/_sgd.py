"""Stochastic gradient descent."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from msgflux.errors import ArgumentError
from msgflux.nn._parameter import Parameter
from msgflux.optim._optimizer import Optimizer, finite, flag


class SGD(Optimizer):
    """Steps against the gradient, or against a running sum of gradients.

    Args:
        params: The parameters to update.
        lr: The learning rate.
        momentum: The share of the running sum that is kept at each step.
        dampening: The share of each gradient, after the first, that is left out of that sum.
        weight_decay: This much of the parameter is added to its gradient.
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
        super().__init__(
            params,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
        )

    def _checked(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        checked = super()._checked(settings)
        if checked["nesterov"] and (checked["dampening"] or not checked["momentum"]):
            raise ArgumentError("nesterov=True needs a momentum above 0, and a dampening of 0.")
        return checked

    def _update(self, value: NDArray[Any], grad: NDArray[Any], state: dict[str, Any]) -> Any:
        work = np.empty_like(value)
        if self.weight_decay:
            grad = np.add(grad, np.multiply(value, self.weight_decay, out=work), out=work)
        if self.momentum:
            velocity = state.get("momentum_buffer")
            if velocity is None:
                velocity = state["momentum_buffer"] = grad.copy()
            else:
                velocity *= self.momentum
                velocity += (
                    np.multiply(grad, 1 - self.dampening, out=work) if self.dampening else grad
                )
            grad = np.add(grad, velocity * self.momentum, out=work) if self.nesterov else velocity
        return np.subtract(value, np.multiply(grad, self.lr, out=work), out=work)
