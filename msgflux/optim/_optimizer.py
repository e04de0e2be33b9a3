"""What all optimizers share."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, ClassVar

import numpy as np

from msgflux.autodiff.internal import Array, data_of
from msgflux.basics.internal import count, number
from msgflux.errors import ArgumentError, StateError, UsageError
from msgflux.nn import Parameter
from msgflux.nn.internal import adopt
from msgflux.optim._pack import Pack, State

_BLOCK_BYTES = 2**18
_PACKED_BYTES = 2**14  # for a larger parameter, the copy into a pack costs more than it saves


def finite(name: str, value: object) -> float:
    if (checked := number(name, value)) == math.inf:
        raise ArgumentError(f"{name} must be finite.")
    return checked


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def blocks(*arrays: Array) -> Iterable[Sequence[Array]]:
    """Matching views of arrays of one shape, small enough to stay in the cache for many passes."""
    first = arrays[0]
    if first.nbytes <= _BLOCK_BYTES:
        return (arrays,)
    rows = max(len(first) * _BLOCK_BYTES // first.nbytes, 1)
    return ([one[start : start + rows] for one in arrays] for start in range(0, len(first), rows))


class Optimizer:
    """Holds parameters, settings, and what it remembers of each parameter's gradients."""

    _kind: ClassVar[str]
    _checks: ClassVar[Mapping[str, Callable[[str, object], object]]]  # one for each setting
    _layouts: ClassVar[tuple[Set[str], ...]]  # the keys that a parameter's state may have

    def __init__(self, params: Iterable[Parameter], *settings: object) -> None:
        """The settings come in the order of `_checks`."""
        self._parameters = _distinct(params)
        self._states: list[State] = [{} for _ in self._parameters]
        self._pack: Pack | None = None
        self._small: list[int] = []  # the small parameters that had a gradient in the last step
        self._configure(self._checked(dict(zip(self._checks, settings, strict=True))))

    @property
    def lr(self) -> float:
        """The learning rate. Assign to it between steps to follow a schedule."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = finite("lr", value)

    def zero_grad(self) -> None:
        """Set the gradient of every parameter to `None`."""
        for parameter in self._parameters:
            parameter.grad = None

    def step(self) -> None:
        """Give a new array to every parameter that has a gradient and is not frozen."""
        small, small_grads = [], []
        for index, parameter in enumerate(self._parameters):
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

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the settings, and of what is remembered of each parameter, in order."""
        if self._pack is not None:
            self._pack.unpack()
        states = copy.deepcopy(self._states)
        return {"optimizer": self._kind, "settings": self._settings(), "state": states}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take all of a snapshot, settings included, or raise `StateError` and take none of it."""
        try:
            _check_keys("the state", state_dict, {"optimizer", "settings", "state"})
            if state_dict["optimizer"] != self._kind:
                raise ValueError(f"it comes from {state_dict['optimizer']}")
            _check_keys("settings", state_dict["settings"], self._checks.keys())
            settings = self._checked(state_dict["settings"])
            given, expected = state_dict["state"], len(self._parameters)
            if len(given) != expected:
                raise ValueError(f"it is for {len(given)} parameters, but there are {expected}")
            states = [self._restored(index, state) for index, state in enumerate(given)]
        except (TypeError, ValueError) as error:
            raise StateError(
                f"The state does not fit this {self._kind}, which is unchanged: "
                f"{str(error).rstrip('.')}. Pass what state_dict() returned, from the same kind "
                "of optimizer over the same parameters."
            ) from None
        self._configure(settings)
        self._states, self._pack, self._small = states, None, []

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self._settings().items())
        return f"{type(self).__name__}({settings})"

    def _update(self, value: Array, grad: Array, state: State) -> Array:
        """The parameter's next array. Only the arrays in `state` may be written into."""
        raise NotImplementedError

    def _step_alone(self, index: int, grad: Array) -> None:
        parameter = self._parameters[index]
        adopt(parameter, self._update(data_of(parameter), grad, self._states[index]))

    def _repack(self, small: list[int]) -> None:
        if self._pack is not None:
            self._pack.unpack()
        members = [self._parameters[i] for i in small], [self._states[i] for i in small]
        self._pack, self._small = Pack(*members) if Pack.fits(*members) else None, small

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._checks}

    def _checked(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        return {name: check(name, settings[name]) for name, check in self._checks.items()}

    def _configure(self, settings: Mapping[str, Any]) -> None:
        for name, value in settings.items():
            setattr(self, name, value)

    def _restored(self, index: int, state: Any) -> State:
        _check_keys(f"parameter {index}", state, *self._layouts, set())
        parameter, restored = self._parameters[index], State()
        for name, value in state.items():
            what = f"{name} of parameter {index}"
            if name == "step":
                restored[name] = count(what, value)
                continue
            array = np.asarray(value)
            if array.dtype.kind != "f" or array.shape != parameter.shape:
                raise ValueError(
                    f"{what} is {array.dtype} of shape {array.shape}, "
                    f"but the parameter is {parameter.dtype} of shape {parameter.shape}"
                )
            restored[name] = array.astype(parameter.dtype)
        return restored


def _check_keys(what: str, given: object, *layouts: Set[str]) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} is a {type(given).__name__}, not a dict")
    if set(given) not in layouts:
        raise ValueError(f"{what} has the keys {list(given)}, not {sorted(layouts[0])}")


def _distinct(params: Iterable[Parameter]) -> list[Parameter]:
    if isinstance(params, Parameter | Mapping) or not isinstance(params, Iterable):
        raise UsageError("An optimizer takes several parameters: pass module.parameters().")
    if isinstance(params, set | frozenset):
        raise UsageError("A set has no order for state_dict() to keep. Pass a list of parameters.")
    parameters = list({id(parameter): parameter for parameter in params}.values())
    if not parameters:
        raise ArgumentError(
            "There are no parameters to optimize. module.parameters() can be read only once, "
            "so call it again for each use."
        )
    for parameter in parameters:
        if isinstance(parameter, Mapping):
            raise UsageError(
                "There are no parameter groups. Make one optimizer for each group, with its own "
                "settings, and call step() on each."
            )
        if not isinstance(parameter, Parameter):
            raise UsageError(
                f"An optimizer updates nn.Parameter, not {type(parameter).__name__}. "
                "Pass module.parameters()."
            )
    return parameters
