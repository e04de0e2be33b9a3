"""What all optimizers share."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from msgflux.autodiff.internal import Array
from msgflux.basics.internal import count
from msgflux.errors import ArgumentError, StateError, UsageError
from msgflux.nn import Parameter
from msgflux.optim._group import ParameterGroup, Settings, state_dtype
from msgflux.optim._pack import State

_BLOCK_BYTES = 2**18
_T = TypeVar("_T")

Params = Iterable[Parameter] | Iterable[Mapping[str, Any]]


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


class Setting(Generic[_T]):
    """An attribute of an optimizer that stands for one setting of all its groups."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: "Optimizer | None", owner: type | None = None) -> _T:
        if optimizer is None:
            return self  # type: ignore[return-value]
        values: set[_T] = {group[self._name] for group in optimizer.param_groups}
        if len(values) > 1:
            raise UsageError(
                f"The groups differ in {self._name}. Use group[{self._name!r}] of each group in "
                "optimizer.param_groups."
            )
        return values.pop()

    def __set__(self, optimizer: "Optimizer", value: _T) -> None:
        self.__get__(optimizer)  # a difference between the groups must not be lost
        for group in optimizer.param_groups:  # so that no group changes if one refuses
            optimizer._checked({**group.settings, self._name: value})
        for group in optimizer.param_groups:
            group[self._name] = value


class Optimizer:
    """Holds parameters, settings, and what it remembers of each parameter's gradients."""

    lr = Setting[float]()
    """The learning rate, if the groups share one. Assign to it to follow a schedule."""

    _kind: ClassVar[str]
    _checks: ClassVar[Mapping[str, Callable[[str, object], object]]]  # one for each setting
    _layouts: ClassVar[tuple[Set[str], ...]]  # the keys that a parameter's state may have

    def __init__(self, params: Params, *settings: object) -> None:
        """The settings come in the order of `_checks`."""
        self._defaults = self._checked(dict(zip(self._checks, settings, strict=True)))
        self._groups: list[ParameterGroup] = []
        given = _in_order(params)
        has_groups = any(isinstance(one, Mapping) for one in given)
        for group in given if has_groups else [{"params": given}]:
            self.add_param_group(group)
        if not self._parameters():
            raise ArgumentError(
                "There are no parameters to optimize. module.parameters() can be read only once, "
                "so call it again for each use."
            )

    @property
    def param_groups(self) -> tuple[ParameterGroup, ...]:
        """For each group, a mapping of `"params"` and its settings, which you may assign to."""
        return tuple(self._groups)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Add `{"params": ...}`, with the settings in which it differs from the constructor's."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise UsageError('Write each group as a dict: {"params": module.parameters(), ...}.')
        settings = {**self._defaults, **param_group}
        given = settings.pop("params")
        parameters = _distinct([given] if isinstance(given, Parameter) else _in_order(given))
        if not set(map(id, parameters)).isdisjoint(map(id, self._parameters())):
            raise ArgumentError("A parameter is in two groups. Leave it out of one.")
        self._groups.append(ParameterGroup(parameters, settings, self._checked, self._update))

    def zero_grad(self) -> None:
        """Set the gradient of every parameter to `None`."""
        for group in self._groups:
            for parameter in group.parameters:
                parameter.grad = None

    def step(self) -> None:
        """Give a new array to every parameter that has a gradient and is not frozen."""
        for group in self._groups:
            group.step()

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the settings, and of what is remembered of each parameter, in order.

        With several groups, `"settings"` and `"state"` are lists with an item for each group.
        """
        settings = [dict(group.settings) for group in self._groups]
        states = [group.snapshot() for group in self._groups]
        if len(self._groups) == 1:
            return {"optimizer": self._kind, "settings": settings[0], "state": states[0]}
        return {"optimizer": self._kind, "settings": settings, "state": states}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take all of a snapshot, settings included, or raise `StateError` and take none of it."""
        try:
            _check_keys("the state", state_dict, {"optimizer", "settings", "state"})
            if state_dict["optimizer"] != self._kind:
                raise ValueError(f"it comes from {state_dict['optimizer']}")
            restored = self._restored_groups(state_dict["settings"], state_dict["state"])
        except (TypeError, ValueError) as error:
            raise StateError(
                f"The state does not fit this {self._kind}, which is unchanged: "
                f"{str(error).rstrip('.')}. Pass what state_dict() returned, from the same kind "
                "of optimizer over the same parameters."
            ) from None
        for group, (settings, states) in zip(self._groups, restored, strict=True):
            group.restore(settings, states)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'; '.join(map(repr, self._groups))})"

    @classmethod
    def _update(cls, value: Array, grad: Array, state: State, settings: Settings) -> Array:
        """The parameter's next array. Only the arrays in `state` may be written into."""
        raise NotImplementedError

    @classmethod
    def _checked(cls, settings: Settings) -> Settings:
        if unknown := [name for name in settings if name not in cls._checks]:
            raise ArgumentError(
                f"{cls._kind} has no setting {unknown[0]!r}. It has {', '.join(cls._checks)}."
            )
        return {name: check(name, settings[name]) for name, check in cls._checks.items()}

    def _parameters(self) -> list[Parameter]:
        return [parameter for group in self._groups for parameter in group.parameters]

    def _restored_groups(self, settings: Any, states: Any) -> list[tuple[Settings, list[State]]]:
        if not isinstance(settings, list):
            settings, states = [settings], [states]
        if len(settings) != len(self._groups):
            raise ValueError(f"its number of groups is {len(settings)}, not {len(self._groups)}")
        restored = []
        for index, (group, own, given) in enumerate(
            zip(self._groups, settings, states, strict=True)
        ):
            _check_keys("settings", own, self._checks.keys())
            where = f" in group {index}" if len(self._groups) > 1 else ""
            restored.append((self._checked(own), self._restored_states(group, given, where)))
        return restored

    def _restored_states(self, group: ParameterGroup, given: Any, where: str) -> list[State]:
        if len(given) != (size := len(group.parameters)):
            raise ValueError(f"it is for {len(given)} parameters{where}, but there are {size}")
        parameters = enumerate(group.parameters)
        return [self._restored(f"parameter {n}{where}", p, given[n]) for n, p in parameters]

    def _restored(self, label: str, parameter: Parameter, state: Any) -> State:
        _check_keys(label, state, *self._layouts, set())
        restored = State()
        for name, value in state.items():
            what = f"{name} of {label}"
            if name == "step":
                restored[name] = count(what, value)
                continue
            array = np.asarray(value)
            if array.dtype.kind != "f" or array.shape != parameter.shape:
                raise ValueError(
                    f"{what} is {array.dtype} of shape {array.shape}, "
                    f"but the parameter is {parameter.dtype} of shape {parameter.shape}"
                )
            restored[name] = array.astype(state_dtype(parameter.dtype))
        return restored


def _check_keys(what: str, given: object, *layouts: Set[str]) -> None:
    if not isinstance(given, Mapping):
        raise TypeError(f"{what} is a {type(given).__name__}, not a dict")
    if set(given) not in layouts:
        raise ValueError(f"{what} has the keys {list(given)}, not {sorted(layouts[0])}")


def _in_order(params: object) -> list[Any]:
    if isinstance(params, Parameter | Mapping) or not isinstance(params, Iterable):
        raise UsageError(
            "An optimizer takes several parameters, or a list of groups: pass module.parameters()."
        )
    if isinstance(params, set | frozenset):
        raise UsageError("A set has no order for state_dict() to keep. Pass a list of parameters.")
    return list(params)


def _distinct(parameters: list[Any]) -> list[Parameter]:
    for parameter in parameters:
        if not isinstance(parameter, Parameter):
            raise UsageError(
                f"An optimizer updates nn.Parameter, not {type(parameter).__name__}. "
                "Pass module.parameters()."
            )
    return list({id(parameter): parameter for parameter in parameters}.values())
