"""Adam, with either kind of weight decay."""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from msgflux.errors import ArgumentError
from msgflux.nn._parameter import Parameter
from msgflux.optim._optimizer import Optimizer, finite, flag


def _betas(name: str, value: Any) -> tuple[float, float]:
    try:
        first, second = (finite(name, beta) for beta in value)
        if first < 1 and second < 1:
            return first, second
    except (TypeError, ValueError):
        pass
    raise ArgumentError(f"{name} must be two numbers, each from 0 to below 1, not {value!r}.")


class Adam(Optimizer):
    """Steps along the running mean of the gradient, scaled by the root of its running square.

    Args:
        params: The parameters to update.
        lr: The learning rate.
        betas: The shares of the running mean and square that are kept at each step.
        eps: Added to the root.
        weight_decay: This much of the parameter is added to its gradient.
        amsgrad: Whether to scale by the largest running square so far.
    """

    betas: tuple[float, float]
    eps: float
    weight_decay: float
    amsgrad: bool

    _kind = "Adam"
    _checks: ClassVar = {
        "lr": finite,
        "betas": _betas,
        "eps": finite,
        "weight_decay": finite,
        "amsgrad": flag,
    }
    _layouts = (
        {"step", "exp_avg", "exp_avg_sq"},
        {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
    )

    def __init__(
        self,
        params: Iterable[Parameter],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(
            params, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad
        )

    def _update(self, value: NDArray[Any], grad: NDArray[Any], state: dict[str, Any]) -> Any:
        if self.weight_decay:
            decay = value * self.weight_decay
            decay += grad
            grad = decay
        change = self._change(grad, state)
        return np.subtract(value, change, out=change)

    def _change(self, grad: NDArray[Any], state: dict[str, Any]) -> NDArray[Any]:
        """What to take from the parameter, in a new array."""
        work = np.empty(grad.shape, grad.dtype)
        if not state:
            state.update(step=0, exp_avg=np.zeros_like(work), exp_avg_sq=np.zeros_like(work))
        state["step"] += 1
        (beta1, beta2), mean, square = self.betas, state["exp_avg"], state["exp_avg_sq"]
        mean *= beta1
        mean += np.multiply(grad, 1 - beta1, out=work)
        square *= beta2
        square += np.multiply(np.multiply(grad, 1 - beta2, out=work), grad, out=work)
        if self.amsgrad:
            if "max_exp_avg_sq" not in state:
                state["max_exp_avg_sq"] = np.zeros_like(work)
            square = np.maximum(state["max_exp_avg_sq"], square, out=state["max_exp_avg_sq"])
        # Both bias corrections are folded into numbers, which saves passes over the arrays.
        correction = math.sqrt(1 - beta2 ** state["step"])
        np.sqrt(square, out=work)
        work += self.eps * correction
        np.divide(mean, work, out=work)
        work *= self.lr * correction / (1 - beta1 ** state["step"])
        return work


class AdamW(Adam):
    """`Adam`, except that each step shrinks the parameter itself by `lr * weight_decay`."""

    _kind = "AdamW"

    def __init__(
        self,
        params: Iterable[Parameter],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)

    def _update(self, value: NDArray[Any], grad: NDArray[Any], state: dict[str, Any]) -> Any:
        change = self._change(grad, state)
        return np.subtract(value * (1 - self.lr * self.weight_decay), change, out=change)
