"""What all optimizers share."""

from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from msgflux.errors import ArgumentError, UsageError
from msgflux.nn._parameter import Parameter


class Optimizer:
    def __init__(self, params: Iterable[Parameter]) -> None:
        if isinstance(params, Parameter) or not isinstance(params, Iterable):
            raise UsageError("An optimizer takes several parameters: pass module.parameters().")
        self._parameters = list({id(parameter): parameter for parameter in params}.values())
        if not self._parameters:
            raise ArgumentError("There are no parameters to optimize.")
        for parameter in self._parameters:
            if not isinstance(parameter, Parameter):
                raise UsageError(
                    f"An optimizer updates nn.Parameter, not {type(parameter).__name__}."
                )
        self._states: list[dict[str, Any]] = [{} for _ in self._parameters]

    def zero_grad(self) -> None:
        """Set the gradient of every parameter to `None`."""
        for parameter in self._parameters:
            parameter.grad = None

    def step(self) -> None:
        """Give a new array to every parameter that has a gradient."""
        for parameter, state in zip(self._parameters, self._states, strict=True):
            if parameter.grad is not None:
                parameter._adopt(self._update(parameter.value(), parameter.grad, state))

    def _update(self, value: NDArray[Any], grad: NDArray[Any], state: dict[str, Any]) -> Any:
        raise NotImplementedError
