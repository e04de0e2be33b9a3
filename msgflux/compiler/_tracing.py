"""What a trace for `compile` must know about modules."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import data_of, is_placeholder, leaves_of
from msgflux.bridge.internal import Mode
from msgflux.compiler._guards import ITEM, Guards, Reader
from msgflux.nn import Fallback, Lambda, Module, Race
from msgflux.nn.internal import BOOKKEEPING, Wrapper, has_hooks, is_async_only
from msgflux.runtime.internal import Interceptor, Proceed, TrackedCall, intercepting, isolated

# These have defaults on the class, so an instance may gain them later.
_SWITCHES = {
    name: Reader("{}." + name, operator.attrgetter(name))
    for name in ("_forward_hooks", "external", "training")
}


def needs_its_call(module: Module) -> bool:
    """Whether it does something in each call that no graph can hold."""
    if has_hooks(module) or module.external:
        return True
    if isinstance(module, Lambda):
        return module._is_async
    if isinstance(module, Wrapper):
        return not module._traceable
    return is_async_only(module) or isinstance(module, Fallback | Race)


class _Abandon(BaseException):
    """Ends a trace before a hook or an external call gets tensors that have no values."""


class _ModuleGuards(Guards, Interceptor):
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

    async def intercept(self, call: TrackedCall, proceed: Proceed, mode: Mode) -> Any:
        self.add(call.module)
        if self.eager:
            raise _Abandon
        return await proceed()

    def on_context_read(self) -> None:
        self.eager = True  # or a graph would keep one request's metadata for all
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
    """The block in which a trace runs. No observer sees its calls, and no replay answers them.

    It may end the trace early, once it has set `eager` on the guards.
    """
    guards, abandoned = _ModuleGuards(), False
    try:
        with isolated(), intercepting(guards):
            yield guards
    except _Abandon:
        abandoned = True
    finally:
        guards.undo_stores(abandoned)
