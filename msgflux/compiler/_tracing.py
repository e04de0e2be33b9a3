"""What a trace for `compile` must know about modules."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import data_of, is_placeholder, leaves_of
from msgflux.compiler._guards import ITEM, Guards, Reader
from msgflux.nn import Fallback, Lambda, Module, Race
from msgflux.nn.internal import BOOKKEEPING
from msgflux.runtime import Call, ForwardHooks
from msgflux.runtime.internal import Scope, current_scope

# These have defaults on the class, so an instance may gain them later.
_SWITCHES = {
    name: Reader("{}." + name, operator.attrgetter(name))
    for name in ("_forward_hooks", "external", "training")
}


def needs_its_call(module: Module) -> bool:
    """Whether it does something in each call that no graph can hold."""
    if module._forward_hooks or module.external:
        return True
    if isinstance(module, Lambda):
        return module._is_async
    if module._wraps:
        return not module._traceable
    async_only = module._prefers_aforward and type(module).forward is Module.forward
    return async_only or isinstance(module, Fallback | Race)


class _Abandon(BaseException):
    """Ends a trace before a hook or an external call gets tensors that have no values."""


class _ModuleGuards(Guards):
    """Also watches all of each module that can be reached, or that the trace calls."""

    def __init__(self) -> None:
        super().__init__()
        self._before: list[tuple[Module, dict[str, Any]]] = []

    def is_state(self, value: Any) -> bool:
        return isinstance(value, Tensor | Module)

    def enter(self, value: Any, state: bool) -> None:
        if not isinstance(value, Module):
            super().enter(value, state)
            return
        self.eager = self.eager or needs_its_call(value)
        self.adopt(type(value).__module__)
        attributes = vars(value)
        self._before.append((value, attributes.copy()))
        for reader in _SWITCHES.values():
            self.pin(reader, value)
        noted = {*BOOKKEEPING, *_SWITCHES}
        for name in attributes.keys() - noted:
            self.note(ITEM, attributes, name, state=name in value._buffer_names)
        self.follow(value, {*noted, *attributes}, "forward")

    def intercept(self, call: Call) -> None:
        self.add(call.module)
        if self.eager:
            raise _Abandon

    def undo_stores(self, abandoned: bool) -> None:
        """A module that keeps a tensor from its call must not be left with one without values."""
        changes = [
            (module, before, name, value)
            for module, before in self._before
            for name, value in list(vars(module).items())
            if name not in BOOKKEEPING and value is not before.get(name)
        ]
        stored = leaves_of([value for *_, value in changes])
        stores = any(isinstance(x, Tensor) and is_placeholder(data_of(x)) for x in stored)
        if stores:
            self.eager = True
            self.forget()  # what it stores differs on every call
        if stores or abandoned:
            for module, before, name, _ in changes:
                if name in before:
                    setattr(module, name, before[name])
                else:
                    delattr(module, name)


@contextlib.contextmanager
def watching() -> Iterator[Guards]:
    """The caller's tapes do not see the calls of a trace. An observer makes them interceptable."""
    watch, outer = _ModuleGuards(), current_scope.get()
    token = current_scope.set(Scope((ForwardHooks(),), outer.metadata, interceptor=watch))  # type: ignore[arg-type]
    abandoned = False
    try:
        yield watch
    except _Abandon:
        abandoned = True
    finally:
        current_scope.reset(token)
        watch.undo_stores(abandoned)
