"""Adam, with either kind of weight decay."""

import functools
import math
from typing import Any, ClassVar

import numpy as np

from msgflux.autodiff.internal import Array, DType
from msgflux.basics.internal import finite
from msgflux.errors import ArgumentError
from msgflux.optim._group import Settings
from msgflux.optim._optimizer import Optimizer, Params, Setting, blocks, flag
from msgflux.optim._pack import State

_FLUSH_EVERY = 64  # steps


def _betas(name: str, value: Any) -> tuple[float, float]:
    try:
        first, second = (finite(name, beta) for beta in value)
        if first < 1 and second < 1:
            return first, second
    except (TypeError, ValueError):
        pass
    raise ArgumentError(f"{name} must be two numbers, each from 0 to below 1, not {value!r}.")


@functools.lru_cache(maxsize=8)
def _shares(beta1: float, beta2: float, dtype: DType) -> tuple[Array, ...]:
    """What is kept and what is added, as arrays, which NumPy would otherwise make at each use."""
    return tuple(np.array(share, dtype) for share in (beta1, 1 - beta1, beta2, 1 - beta2))


def _flush(mean: Array) -> None:
    """With no gradient, a mean decays into the denormals, which are slow, and sticks there."""
    mean *= np.abs(mean) >= np.finfo(mean.dtype).tiny


class Adam(Optimizer):
    """Steps along the running mean of the gradient, scaled by the root of its running square.

    Args:
        params: The parameters to update, or a list of groups of them. A group is a dict of
            `"params"` and the settings in which it differs.
        lr: The learning rate.
        betas: The shares of the running mean and square that are kept at each step.
        eps: A small number added to the root of the running square, so that it is never zero.
        weight_decay: The share of each parameter that is added to its gradient.
        amsgrad: Whether to scale by the largest running square so far.
    """

    betas = Setting[tuple[float, float]]()
    eps = Setting[float]()
    weight_decay = Setting[float]()
    amsgrad = Setting[bool]()

    _kind = "Adam"
    _decoupled: ClassVar = False  # whether the decay shrinks the parameter itself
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
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)

    @classmethod
    def _update(cls, value: Array, grad: Array, state: State, settings: Settings) -> Array:
        lr, (beta1, beta2), eps, decay, amsgrad = settings.values()
        result = np.empty(grad.shape, grad.dtype)
        if not state:
            state.update(step=0, exp_avg=np.zeros_like(result), exp_avg_sq=np.zeros_like(result))
        if amsgrad and "max_exp_avg_sq" not in state:
            state["max_exp_avg_sq"] = np.zeros_like(result)
        step = state["step"] = state["step"] + 1
        means, squares = state["exp_avg"], state["exp_avg_sq"]
        peaks = state["max_exp_avg_sq"] if amsgrad else squares
        keep1, add1, keep2, add2 = _shares(beta1, beta2, grad.dtype)
        # Both bias corrections are folded in, which saves passes over the arrays.
        correction = math.sqrt(1 - beta2**step)
        eps, rate = eps * correction, lr * correction / (1 - beta1**step)
        for work, old, g, mean, square, peak in blocks(result, value, grad, means, squares, peaks):
            if decay and cls._decoupled:
                old = old * (1 - lr * decay)
            elif decay:
                g = np.multiply(old, decay, work) + g
            mean *= keep1
            mean += np.multiply(g, add1, work)
            square *= keep2
            square += np.multiply(np.multiply(g, add2, work), g, work)
            if amsgrad:
                np.maximum(peak, square, out=peak)
            np.sqrt(peak, work)
            work += eps
            np.divide(mean, work, work)
            work *= rate
            np.subtract(old, work, work)
            if step % _FLUSH_EVERY == 0:
                _flush(mean)
        return result


class AdamW(Adam):
    """`Adam`, except that each step shrinks the parameter itself by `lr * weight_decay`."""

    _kind = "AdamW"
    _decoupled: ClassVar = True

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad)
