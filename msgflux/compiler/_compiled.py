"""A step that runs as generated NumPy code."""

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

from msgflux.autodiff.internal import grad_scope
from msgflux.basics.internal import is_async, is_built_in, name_of
from msgflux.bridge.internal import run_in_thread
from msgflux.compiler._cache import Cache
from msgflux.compiler._tracing import needs_its_call
from msgflux.errors import UsageError
from msgflux.nn import Lambda, Module
from msgflux.nn.internal import Shared, as_module, members_of, runs_aforward


def _blocks(module: Module) -> bool:
    """Whether `acall` would give it a thread. A holder such as `ModuleList` is never called."""
    called = type(module).forward is not Module.forward
    return module.blocking and called and (isinstance(module, Lambda) or not _passes_on(module))


def _passes_on(module: Module) -> bool:
    return runs_aforward(module) and is_built_in(type(module).aforward)  # type: ignore[attr-defined]


def _tree(root: Module) -> list[Module]:
    found, seen = [root], {id(root)}
    for module in found:
        for child in members_of(module).found().children:
            if id(child.value) not in seen:
                seen.add(id(child.value))
                found.append(child.value)
    return found


class Compiled(Shared):
    """What `compile` gives: a module that runs its `step` as generated code."""

    _state: Cache
    _traceable = True

    def __init__(self, step: Module) -> None:
        self.step = step
        self.name = step.name

    def _new_state(self) -> Cache:
        return Cache(self.step, self.name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("step", "name"):
            self._state = self._new_state()

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The step's result."""
        return self._state.call(args, kwargs)

    async def aforward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The step's result, from a worker thread if any module inside is blocking."""
        modules = _tree(self.step)
        if grad_scope.get().tracing or any(map(needs_its_call, modules)):
            return await self.step.acall(*args, **kwargs)
        if any(map(_blocks, modules)):
            return await run_in_thread(partial(self._state.call, args, kwargs))
        return self._state.call(args, kwargs)

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """The Python code that a call with these arguments runs, forward and backward."""
        program = self._state.program(args, kwargs)
        if program is None:
            raise UsageError(
                f"{self.name} runs eagerly, so it has no generated code. It returns no tensor, or "
                "a module inside has hooks, is external, waits, or stores a tensor."
            )
        return program.source()


class _CompiledFunction(Compiled):
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """So that it can decorate a method."""
        return self if instance is None else MethodType(self, instance)


def compile(f: Callable[..., Any]) -> Compiled:
    """Run a function or a module as generated NumPy code: one node, and one entry, on a tape.

    The first call traces `f` on tensors that have its arguments' shapes and dtypes but no values,
    so a branch on a value raises. Arrays and tensors are inputs; any other argument is fixed, and
    a new value of it traces again, as does a new shape. Parameters, buffers, random draws and the
    training mode stay live. While a module inside has hooks or is external, `f` runs eagerly.

    Args:
        f: A function or module that returns tensors, alone or in tuples, lists and dicts.

    Returns:
        A module with the state keys and paths of `f`. Its `step` is the module that it runs, and
        its `source(*args, **kwargs)` is the code for such a call.
    """
    if isinstance(f, Module):
        return Compiled(f)
    if not callable(f):
        raise UsageError(f"compile takes a function or a module, not {type(f).__name__}.")
    if is_async(f):
        raise UsageError(f"{name_of(f)} is async. Compile the plain numeric code inside it.")
    compiled = _CompiledFunction(as_module(f))
    vars(compiled).update(__name__=compiled.name, __doc__=f.__doc__)
    return compiled
