"""The base class of every step in a pipeline."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeVar, overload

from msgflux.basics.internal import join_path
from msgflux.bridge.internal import ASYNC, SYNC, drive
from msgflux.errors import ArgumentError, NotFoundError, UsageError
from msgflux.nn._base import ModuleBase, add_hook
from msgflux.nn._checkpoint import load_checkpoint, save_checkpoint
from msgflux.nn._definition import FLAGS, check_class, check_flag, choose_methods
from msgflux.nn._invoke import Args, Kwargs, arun_body, invoke, run_body, wait_for_aforward
from msgflux.nn._members import HOLDERS, find_members, note_change
from msgflux.nn._parameter import Parameter
from msgflux.nn._state import LoadResult, load_state, own_buffers, state_of
from msgflux.nn._tree import draw, walk
from msgflux.runtime import RemovableHandle
from msgflux.runtime.internal import is_watched

if TYPE_CHECKING:
    from msgflux.nn.flow._sequential import Sequential

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class _Sync(Protocol[P, R]):
    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


class _Async(Protocol[P, R]):
    def aforward(self, *args: P.args, **kwargs: P.kwargs) -> Awaitable[R]: ...


class _ACall(Protocol):
    """With plain overloads, bad arguments to `aforward` would fall through to `forward`."""

    @overload
    def __get__(self, obj: None, owner: Any, /) -> Callable[..., Any]: ...
    @overload
    def __get__(self, obj: _Async[P, T], owner: Any, /) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, obj: _Sync[P, T], owner: Any, /) -> Callable[P, Coroutine[Any, Any, T]]: ...


class Module(ModuleBase):
    """A step in a pipeline. Subclass it, and write `forward`, `aforward` or both.

    `m(...)` runs `forward`, and `await m.acall(...)` runs `aforward`. Each falls back to the
    other. An instance holds configuration and weights, never a request's state, so it can serve
    any number of calls at once. Its children and parameters are ordinary attributes, which may
    sit inside lists, tuples and dicts.

    Attributes:
        name: How tapes and logs call it. By default, the name of its class.
        blocking: Whether `acall` runs `forward` in a worker thread. Set it to False if
            `forward` is quick and never waits.
        external: Whether it reaches outside the process, so that a replay answers it from the
            tape.
        idempotent: Whether a call is safe to make twice, with all the calls inside it. An external
            call that is not is an effect, which no `Retry` or resume repeats.
        training: Set by `train` and `eval`. Until then, it is true only while gradients are
            recorded, so a model that was just loaded serves without dropout.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        check_class(cls)
        cls._runs_forward, cls._runs_aforward = choose_methods(cls)

    # Calls. The one shortcut is for a call that has no hooks, observers or interceptors.

    if TYPE_CHECKING:

        def __call__(self: _Sync[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
            """Run `forward`, with the hooks and observers."""

        acall: _ACall
    else:

        def __call__(self, /, *args, **kwargs):
            """Run `forward`, with the hooks and observers."""
            if self._forward_hooks or is_watched():
                return drive(invoke(self, args, kwargs, SYNC))
            return run_body(self, args, kwargs)

        async def acall(self, /, *args, **kwargs):
            """Run `aforward`, or else `forward`, with the hooks and observers."""
            if self._forward_hooks or is_watched():
                return await invoke(self, args, kwargs, ASYNC)
            return await arun_body(self, args, kwargs)

        def forward(self, /, *args, **kwargs):
            """The work, for plain callers. Left as it is, it waits for `aforward`."""
            return wait_for_aforward(self, args, kwargs)

    def __rshift__(self, step: Callable[..., Any]) -> Sequential:
        """`a >> b` is `Sequential(a, b)`, and `a >> b >> c` is `Sequential(a, b, c)`.

        A `Sequential` on the left is not itself part of the result, only its steps are.
        """
        from msgflux.nn.flow._sequential import chain  # late, since it is built on this class

        return chain(self, step)

    def __rrshift__(self, step: Callable[..., Any]) -> Sequential:
        from msgflux.nn.flow._sequential import chain  # late, as above

        return chain(step, self)

    def settings(self) -> dict[str, Any] | None:
        """What decides an external module's answer besides its inputs, such as a model's name.

        Override it, and a replay notices when they have changed. Leave out addresses and keys.
        `None` means that they are unknown.
        """
        return None

    def call_attributes(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """The attributes that a call starts with. Override it; `mf.annotate` adds more later.

        A span's sampler sees these, and `otel.name` and `otel.kind` among them set the span's name
        and kind. It runs only for observers, also when a tape answers the call, so it should be
        quick and change nothing. If it raises, that is logged and the call goes on.

        Args:
            args: The positional arguments as the caller passed them, unchecked and before any hook.
            kwargs: The keyword arguments, likewise.
        """
        return {}

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callable[[Any, Args, Kwargs], Any], *, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, kwargs)` first. It may return new `(args, kwargs)`."""
        return add_hook(self, "pre", hook, prepend)

    def register_forward_hook(
        self, hook: Callable[[Any, Args, Kwargs, Any], Any], *, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, kwargs, output)` on success. It may return a new output."""
        return add_hook(self, "post", hook, prepend)

    def register_forward_error_hook(
        self, hook: Callable[[Any, Args, Kwargs, BaseException], Any], *, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, kwargs, error)` on failure or cancellation, which goes on."""
        return add_hook(self, "error", hook, prepend)

    # The tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that this one holds directly, each once."""
        return _unique(
            (child.name or child.keys[0], child.value) for child in find_members(self).children
        )

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module, named `""`, and all those below it, each once."""
        return ((name, module) for name, module, _ in walk(self, prefix))

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters of this module and of those below it. A tied one comes once."""
        modules = walk(self, prefix) if recurse else [(prefix, self, find_members(self))]
        return _unique(
            (join_path(path, member.name), member.value)
            for path, _, members in modules
            for member in members.parameters
        )

    def named_buffers(self, prefix: str = "", recurse: bool = True) -> Iterator[tuple[str, Any]]:
        """The buffers of this module and of those below it."""
        for path, module in self.named_modules(prefix) if recurse else [(prefix, self)]:
            for name, value in own_buffers(module):
                yield join_path(path, name), value

    def children(self) -> Iterator[Module]:
        """`named_children`, without the names."""
        return (child for _, child in self.named_children())

    def modules(self) -> Iterator[Module]:
        """`named_modules`, without the names."""
        return (module for _, module in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """`named_parameters`, without the names."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Any]:
        """`named_buffers`, without the names."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path, such as an entry's."""
        for name, module, _ in walk(self, repeats=True):
            if name == target:
                return module
        known = ", ".join(repr(name) for name, _ in self.named_modules() if name) or "none"
        raise NotFoundError(f"{self.name} has no submodule {target!r}. Its paths are: {known}.")

    def train(self, mode: bool = True) -> Self:
        """Put the whole tree in training mode, or take it out."""
        if not isinstance(mode, bool):
            raise UsageError(f"train() sets the mode and takes a bool, not {type(mode).__name__}.")
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """`train(False)`. It turns dropout off; gradients are the tape's business."""
        return self.train(False)

    def zero_grad(self) -> None:
        """Set the gradient of every parameter to `None`."""
        for parameter in self.parameters():
            parameter.grad = None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def extra_repr(self) -> str:
        """What `repr` shows of this module's configuration. Override it."""
        return ""

    def __repr__(self) -> str:
        return draw(self)

    # State

    def register_buffer(self, name: str, value: Any) -> None:
        """Set an attribute that belongs in `state_dict` but is not trained. It may be any value."""
        if not isinstance(name, str) or not name or "." in name:
            raise ArgumentError(f"A buffer's name is an attribute's name, without dots: {name!r}.")
        if isinstance(value, Module | Parameter):
            raise UsageError(f"A {type(value).__name__} is no buffer. Write `self.{name} = ...`.")
        if name not in self._buffer_names:
            if hasattr(Module, name) or isinstance(vars(self).get(name), Module | Parameter):
                raise ArgumentError(f"{self.name} already uses {name!r}. Choose another name.")
            self._buffer_names = (*self._buffer_names, name)
        setattr(self, name, value)

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of all parameters, as read-only arrays, and all buffers, by dotted name."""
        return state_of(self)

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> LoadResult:
        """Take all of a state or, raising `StateError` with every fault, none of it."""
        return load_state(self, state_dict, strict)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the state as a safetensors file. If that fails, the old file stays whole."""
        save_checkpoint(self, path)

    def load(self, path: str | PathLike[str], *, strict: bool = True) -> LoadResult:
        """Take all of a safetensors file or, raising `StateError` with the cause, none of it."""
        return load_checkpoint(self, path, strict)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FLAGS:
            check_flag(type(self).__name__, name, value)
        may_hold = isinstance(value, HOLDERS) or isinstance(vars(self).get(name), HOLDERS)
        super().__setattr__(name, value)
        if may_hold:
            note_change(self, name)

    def __getstate__(self) -> Any:
        state = super().__getstate__()
        if not (self._uncopied and isinstance(state, dict)):
            return state
        return {name: value for name, value in state.items() if name not in self._uncopied}

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        note_change(self, name)


def overrides_its_call(module: Module) -> bool:
    return (type(module).__call__, type(module).acall) != (Module.__call__, Module.acall)


def is_async_only(module: Module) -> bool:
    """Whether a plain call has to wait for its `aforward`."""
    default = type(module).forward is Module.forward
    return module._runs_aforward and (default or not module._runs_forward)


def _unique(pairs: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    seen: set[int] = set()
    for name, value in pairs:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value
