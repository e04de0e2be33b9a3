"""Parameters that are updated with the same settings."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from msgflux.autodiff.internal import Array, DType, data_of
from msgflux.errors import UsageError
from msgflux.nn import Parameter
from msgflux.nn.internal import adopt
from msgflux.optim._pack import Pack, State

Settings = Mapping[str, Any]
Rule = Callable[[Array, Array, State, Settings], Array]

_PACKED_BYTES = 2**14  # for a larger parameter, the copy into a pack costs more than it saves


def state_dtype(dtype: DType) -> DType:
    """What a step is computed in. In float16, `eps` and the square of a small gradient are 0."""
    return np.dtype(np.float32) if dtype.itemsize < 4 else dtype


class ParameterGroup(Mapping[str, Any]):
    """Reads as a dict of `"params"` and the settings. Assign to a setting to change it."""

    settings: Settings  # in the order of the optimizer's `_checks`

    def __init__(
        self,
        parameters: list[Parameter],
        settings: Settings,
        check: Callable[[Settings], Settings],
        rule: Rule,
    ) -> None:
        self.parameters, self._check, self._rule = tuple(parameters), check, rule
        self.restore(check(settings), [{} for _ in parameters])

    def __getitem__(self, name: str) -> Any:
        return self.parameters if name == "params" else self.settings[name]

    def __setitem__(self, name: str, value: object) -> None:
        if name == "params":
            raise UsageError("A group keeps its parameters. Use optimizer.add_param_group().")
        self.settings = self._check({**self.settings, name: value})

    def __iter__(self) -> Iterator[str]:
        return iter(("params", *self.settings))

    def __len__(self) -> int:
        return len(self.settings) + 1

    def __repr__(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.settings.items())

    def step(self) -> None:
        small, small_grads = [], []
        for index, parameter in enumerate(self.parameters):
            if (grad := parameter.grad) is not None and parameter.requires_grad:
                if grad.nbytes <= _PACKED_BYTES:
                    small.append(index)
                    small_grads.append(grad)
                else:
                    self._step_alone(index, grad)
        if small != self._small:
            self._repack(small)
        if self._pack is not None:
            self._pack.step(self._update, small_grads)
        else:
            for index, grad in zip(small, small_grads, strict=True):
                self._step_alone(index, grad)

    def snapshot(self) -> list[State]:
        if self._pack is not None:
            self._pack.unpack()
        return copy.deepcopy(self._states)

    def restore(self, settings: Settings, states: list[State]) -> None:
        self.settings, self._states = settings, states
        self._pack: Pack | None = None
        self._small: list[int] = []  # the small parameters that had a gradient in the last step

    def _update(self, value: Array, grad: Array, state: State) -> Array:
        wide = state_dtype(value.dtype)
        operands = value.astype(wide, copy=False), grad.astype(wide, copy=False)
        return self._rule(*operands, state, self.settings).astype(value.dtype, copy=False)

    def _step_alone(self, index: int, grad: Array) -> None:
        parameter = self.parameters[index]
        adopt(parameter, self._update(data_of(parameter), grad, self._states[index]))

    def _repack(self, small: list[int]) -> None:
        if self._pack is not None:
            self._pack.unpack()
        members = [self.parameters[i] for i in small], [self._states[i] for i in small]
        self._pack, self._small = Pack(*members) if Pack.fits(*members) else None, small
