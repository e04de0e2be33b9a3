"""A step that runs as generated NumPy code."""

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

from msgflux.autodiff.internal import as_tensor, grad_scope, leaves_of, map_leaves
from msgflux.basics.internal import is_async, is_built_in, name_of
from msgflux.bridge.internal import run_in_thread
from msgflux.compiler._cache import Cache
from msgflux.compiler._tracing import TENSOR, is_input
from msgflux.errors import UsageError
from msgflux.nn import Lambda, Module
from msgflux.nn.internal import Args, Kwargs, Shared, as_module, overrides_its_call, runs_aforward

_EAGER = object()


class Compiled(Shared):
    """What `compile` gives: a module that runs its `step` as generated code, where that is safe."""

    _state: Cache
    _traceable = True

    def __init__(self, step: Module) -> None:
        self.step = step
        vars(self)["name"] = step.name

    def _new_state(self) -> Cache:
        return Cache(self.step)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The step's result, with tensors for arrays."""
        result = self._run(args, kwargs)
        return _as_tensors(self.step(*args, **kwargs)) if result is _EAGER else result

    async def aforward(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same, from a worker thread if any module inside is blocking."""
        modules, result = list(self.step.modules()), _EAGER
        if not any(map(_has_its_own_acall, modules)):
            run = partial(self._run, args, kwargs)
            result = await run_in_thread(run) if any(map(_blocks, modules)) else run()
        return _as_tensors(await self.step.acall(*args, **kwargs)) if result is _EAGER else result

    def _run(self, args: Args, kwargs: Kwargs) -> Any:
        scope = grad_scope.get()
        if scope.tracing:
            return _EAGER  # it becomes part of the enclosing graph
        (_, program, result, _), inputs = self._state.find(args, kwargs)
        if program is None:
            return _EAGER
        if scope.recording is None and scope.stage is None:
            outputs = iter(program.run(scope.paused, *inputs))
        else:
            outputs = iter(program.record(inputs))
        return map_leaves(lambda leaf: next(outputs) if leaf is TENSOR else leaf, result)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """Whether a call with these arguments is compiled and, if not, why and at which line."""
        plan, _ = self._state.find(args, kwargs)
        if plan.program is None:
            return f"{self.name} runs eagerly, since it {plan.reason}"
        return f"{self.name} is compiled: all that it reads, calls and does is known to be safe."

    def source(self, /, *args: Any, **kwargs: Any) -> str:
        """The Python code that a call with these arguments runs, forward and backward."""
        plan, _ = self._state.find(args, kwargs)
        if plan.program is None:
            raise UsageError(f"There is no generated code. {self.explain(*args, **kwargs)}")
        return plan.program.source()

    # It stands in for its step. What every module has, such as `name`, is set on both.

    @property
    def training(self) -> bool:
        """The step's mode, also if that was set on the step itself."""
        return self.step.training

    @training.setter
    def training(self, mode: bool) -> None:
        self.step.training = mode

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "step":
            raise AttributeError(name)
        return getattr(self.step, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("step", "_state") or hasattr(Module, name):
            super().__setattr__(name, value)
        if name == "step":
            self._state = self._new_state()
        elif name != "_state":
            setattr(self.step, name, value)

    def __delattr__(self, name: str) -> None:
        if name in vars(self):
            super().__delattr__(name)
        delattr(self.step, name)

    def register_buffer(self, name: str, value: Any) -> None:
        self.step.register_buffer(name, value)


def _as_tensors(result: object) -> Any:
    if not any(map(is_input, leaves_of(result))):
        return result
    return map_leaves(lambda leaf: as_tensor(leaf) if is_input(leaf) else leaf, result)


def _has_its_own_acall(module: Module) -> bool:
    """Whether `acall` runs users' code that a plain call, and so a trace, does not."""
    return overrides_its_call(module) or (runs_aforward(module) and not _passes_on(module))


def _passes_on(module: Module) -> bool:
    return runs_aforward(module) and is_built_in(type(module).aforward)  # type: ignore[attr-defined]


def _blocks(module: Module) -> bool:
    """Whether `acall` would give it a thread. A holder such as `ModuleList` is never called."""
    called = type(module).forward is not Module.forward
    return module.blocking and called and (isinstance(module, Lambda) or not _passes_on(module))


class _CompiledFunction(Compiled):
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """So that it can decorate a method."""
        return self if instance is None else MethodType(self, instance)


def compile(f: Callable[..., Any]) -> Compiled:
    """Run a function or a module as generated NumPy code: one node, and one entry, on a tape.

    A call gives what `f` gives, with tensors for arrays. Only code that can be shown safe is
    compiled, and any other runs eagerly. Arrays and tensors are inputs; any other argument is
    fixed, and a new value of it traces again, as does a new shape or a change in what `f` reads.

    Args:
        f: A function or module that returns arrays or tensors, alone or in tuples, lists and dicts.

    Returns:
        A module with the state keys and paths of `f`. Its `step` is the module that it runs.
        `explain(*args, **kwargs)` says how such a call runs, and `source` gives its code.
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
