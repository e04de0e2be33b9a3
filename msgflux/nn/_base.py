"""The attributes of a module that the files below `_module` work with."""

import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Literal, TypeVar

from msgflux.autodiff.internal import is_recording
from msgflux.nn._hooks import NO_HOOKS, Hook, HookKind, HookSet, check_signature
from msgflux.runtime import RemovableHandle
from msgflux.runtime.internal import Safety

BOOKKEEPING = frozenset({"_forward_hooks", "_buffer_names"})  # attributes that hold no members

M = TypeVar("M", bound="ModuleBase")

_registering = threading.RLock()


class _ClassName:
    def __get__(self, instance: object, owner: type) -> str:
        return owner.__name__


class _WhileRecording:
    def __get__(self, instance: object, owner: type) -> bool:
        return is_recording()


class ModuleBase:
    """The base of `Module`, and of no other class.

    Defaults are on the class, so that a subclass need not call `super().__init__()`.
    """

    name: str = _ClassName()  # type: ignore[assignment]
    blocking: bool = True
    external: bool = False
    idempotent: bool = False
    training: bool = _WhileRecording()  # type: ignore[assignment]

    # Methods of `Module` that users may override.
    forward: Callable[..., Any]
    extra_repr: Callable[..., str]
    load_state_dict: Callable[..., Any]

    _forward_hooks: HookSet | None = None
    _buffer_names: tuple[str, ...] = ()
    _runs_aforward: ClassVar[bool] = False  # whether `acall` runs `aforward`
    _runs_forward: ClassVar[bool] = True  # whether a plain call runs `forward`
    _wraps: ClassVar[bool] = False  # whether it shares the path of its `step`
    _uncopied: ClassVar[tuple[str, ...]] = ()  # the attributes that copies and pickles leave out
    _unnamed: ClassVar[str | None] = None  # an attribute that adds nothing to its members' names
    _hands_over: ClassVar[Literal["batch", "replica"] | None] = None  # where its step runs
    _traceable: ClassVar[bool] = False  # whether `mf.compile` may trust its built-in methods
    _keeps_arguments: ClassVar[bool] = False  # whether it is known to change none of them

    @property
    def _target(self) -> object:
        """What does its work. Two modules may wrap one function."""
        return self

    def _runs_in_thread(self) -> bool:
        """Whether `acall` runs its body in a thread, which no cancellation stops."""
        return self.blocking and not self._runs_aforward

    def _with_own_hooks(self, hooks: HookSet) -> HookSet:
        """The hooks of one call that has any, with those that the module needs around them."""
        return hooks

    def _safety(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Safety:
        """Whether this call of an external module is safe to make twice."""
        return "idempotent" if self.idempotent else "effect"


def is_wrapper(module: ModuleBase) -> bool:
    """Whether it only changes how its `step` runs, as `Retry` does. An external one does more."""
    return module._wraps and not module.external


def has_hooks(module: ModuleBase) -> bool:
    return module._forward_hooks is not None


def is_traceable(module: object) -> bool:
    return isinstance(module, ModuleBase) and module._traceable


def runs_aforward(module: ModuleBase) -> bool:
    """Whether `acall` runs its `aforward`."""
    return module._runs_aforward


def step_of(module: M) -> M | None:
    """The module directly inside a wrapper."""
    return vars(module).get("step") if module._wraps else None


def innermost(module: M) -> M:
    """The module itself, or the one inside all its wrappers."""
    while (step := step_of(module)) is not None:
        module = step
    return module


def add_hook(
    module: ModuleBase, kind: HookKind, function: Callable[..., Any], prepend: bool
) -> RemovableHandle:
    check_signature(function, kind)
    hook, owner = Hook(function), weakref.ref(module)

    def change(edit: Callable[[tuple[Hook, ...]], tuple[Hook, ...]]) -> None:
        module = owner()
        if module is not None:
            with _registering:
                hooks = module._forward_hooks or NO_HOOKS
                hooks = hooks._replace(**{kind: edit(getattr(hooks, kind))})
                vars(module)["_forward_hooks"] = hooks if any(hooks) else None

    change(lambda hooks: (hook, *hooks) if prepend else (*hooks, hook))
    return RemovableHandle(lambda: change(lambda hooks: tuple(h for h in hooks if h is not hook)))
