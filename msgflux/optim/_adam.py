"""Adam."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from msgflux.nn._arguments import number
from msgflux.nn._parameter import Parameter
from msgflux.optim._optimizer import Optimizer


class Adam(Optimizer):
    """Steps along the running mean of the gradient, scaled by the root of its running square."""

    def __init__(
        self,
        params: Iterable[Parameter],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params)
        self.lr = number("lr", lr)
        self.betas = (number("betas[0]", betas[0], 0, 1), number("betas[1]", betas[1], 0, 1))
        self.eps = number("eps", eps)
        self.weight_decay = number("weight_decay", weight_decay)

    def _update(self, value: NDArray[Any], grad: NDArray[Any], state: dict[str, Any]) -> Any:
        if not state:
            state.update(step=0, exp_avg=np.zeros_like(value), exp_avg_sq=np.zeros_like(value))
        state["step"] += 1
        (beta1, beta2), mean, square = self.betas, state["exp_avg"], state["exp_avg_sq"]
        if self.weight_decay:
            grad = grad + self.weight_decay * value
        work = np.empty_like(value)
        mean *= beta1
        mean += np.multiply(grad, 1 - beta1, out=work)
        square *= beta2
        square += np.multiply(np.square(grad, out=work), 1 - beta2, out=work)
        correction = math.sqrt(1 - beta2 ** state["step"])
        np.sqrt(square, out=work)
        work += self.eps * correction
        np.divide(mean, work, out=work)
        work *= self.lr * correction / (1 - beta1 ** state["step"])
        return np.subtract(value, work, out=work)
