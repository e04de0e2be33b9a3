"""The base class of every step in a pipeline."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from functools import partial
from os import PathLike
from types import CoroutineType
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, Protocol, Self, TypeVar, overload

from msgflux.basics.internal import join_path
from msgflux.bridge.internal import ASYNC, SYNC, raise_bare_stop, run_in_thread, run_on_loop
from msgflux.errors import ArgumentError, NotFoundError, UsageError
from msgflux.nn._definition import (
    FLAGS,
    check_class,
    check_flag,
    prefers_aforward,
    refuse_coroutine,
)
from msgflux.nn._hooks import HookSet, register
from msgflux.nn._invoke import invoke
from msgflux.nn._parameter import Parameter
from msgflux.nn._paths import PathIndex, invalidate
from msgflux.nn._state import LoadResult, load_state, own_buffers, state_of
from msgflux.nn._tree import CONTAINERS, Members, draw, walk
from msgflux.runtime import RemovableHandle
from msgflux.runtime.internal import StandIn, begin_outermost, call_cell, current_scope, process

if TYPE_CHECKING:
    from msgflux.nn.flow._sequential import Sequential

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")

_Args = tuple[Any, ...]
_Kwargs = dict[str, Any]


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


class _ClassName:
    def __get__(self, instance: object, owner: type) -> str:
        return owner.__name__


class Module:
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
        training: Set by `train` and `eval`.
    """

    name: str = _ClassName()  # type: ignore[assignment]
    blocking: bool = True
    external: bool = False
    training: bool = True

    # Defaults on the class, so that a subclass need not call super().__init__().
    _forward_hooks: HookSet | None = None
    _buffer_names: tuple[str, ...] = ()
    _survey: Members | None = None
    _path_index: PathIndex | None = None
    _prefers_aforward: ClassVar[bool] = False
    _wraps: ClassVar[bool] = False  # whether it shares the path of its `step`
    _traceable: ClassVar[bool] = False  # whether this wrapper can be part of a compiled graph
    _unnamed: ClassVar[str | None] = None  # an attribute that adds nothing to its members' names

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        check_class(cls)
        cls._prefers_aforward = prefers_aforward(cls)

    # Calls

    def __call__(self: _Sync[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `forward`, with the hooks and observers."""
        if self._forward_hooks or current_scope.get().observers or process.observers:  # type: ignore[attr-defined]
            # `drive(invoke(...))`, without the cost of the exception that hands a result over.
            result: list[T] = []
            try:
                for _ in invoke(self, args, kwargs, SYNC, None, result).__await__():  # type: ignore[arg-type]
                    raise AssertionError("a coroutine suspended in synchronous mode")
            except RuntimeError as error:
                raise_bare_stop(error)
                raise
            return result[0]
        output = self.forward(*args, **kwargs)
        if type(output) is CoroutineType:
            refuse_coroutine(self.name, output)  # type: ignore[attr-defined, arg-type]
        return output

    if TYPE_CHECKING:
        forward: Callable[..., Any]
        acall: _ACall
    else:

        def forward(self, /, *args, **kwargs):
            """The work, for plain callers. Left as it is, it waits for `aforward`."""
            if not hasattr(self, "aforward"):
                raise UsageError(f"{self.name} cannot be called. Give it forward or aforward.")
            return run_on_loop(
                partial(self.aforward, *args, **kwargs), f"{self.name}, being async,"
            )

        async def acall(self, /, *args, **kwargs):
            """Run `aforward`, or else `forward`, with the hooks and observers."""
            if not (self._forward_hooks or current_scope.get().observers or process.observers):
                if self._prefers_aforward:
                    return await self.aforward(*args, **kwargs)
                return await self._forward_async(args, kwargs)
            if self._forward_hooks:
                note = None
            elif isinstance(above := call_cell.get(), StandIn):
                note = above.begin(self, args, kwargs, None)
            else:
                note = begin_outermost(self, args, kwargs) if above[0] is None else None
            if note is None:
                return await invoke(self, args, kwargs, ASYNC)
            try:  # as in `run_noted`, which would cost every call one more frame
                if self._prefers_aforward:
                    output = await self.aforward(*args, **kwargs)
                else:
                    output = await self._forward_async(args, kwargs)
            except BaseException as error:
                note.fail(error)
                del above, note  # they lead to the error, whose traceback holds this frame
                raise
            note.end(output)
            return output

    async def _forward_async(self, args: _Args, kwargs: _Kwargs) -> Any:
        if self.blocking:
            output = await run_in_thread(partial(self.forward, *args, **kwargs))
        else:
            output = self.forward(*args, **kwargs)
        if type(output) is CoroutineType:
            refuse_coroutine(self.name, output)
        return output

    def __rshift__(self, step: Callable[..., Any]) -> Sequential:
        """`a >> b` is `Sequential(a, b)`, and `a >> b >> c` is `Sequential(a, b, c)`.

        A `Sequential` on the left is not itself part of the result, only its steps are.
        """
        from msgflux.nn.flow._sequential import chain  # which is built on this class

        return chain(self, step)

    def __rrshift__(self, step: Callable[..., Any]) -> Sequential:
        from msgflux.nn.flow._sequential import chain

        return chain(step, self)

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callable[[Any, _Args, _Kwargs], Any], *, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, kwargs)` first. It may return new `(args, kwargs)`."""
        return register(self, "pre", hook, prepend)

    def register_forward_hook(
        self, hook: Callable[[Any, _Args, _Kwargs, Any], Any], *, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, kwargs, output)` on success. It may return a new output."""
        return register(self, "post", hook, prepend)

    def register_forward_error_hook(
        self, hook: Callable[[Any, _Args, _Kwargs, BaseException], Any], *, prepend: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, kwargs, error)` on failure or cancellation, which goes on."""
        return register(self, "error", hook, prepend)

    # The tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that this one holds directly, each once."""
        return _unique(
            (child.name or child.keys[0], child.value) for child in Members(self).children
        )

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module, named `""`, and all those below it, each once."""
        return ((name, module) for name, module, _ in walk(self, prefix))

    def named_parameters(
        self, prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters of this module and of those below it. A tied one comes once."""
        modules = walk(self, prefix) if recurse else [(prefix, self, Members(self))]
        return _unique(
            (join_path(path, member.name), member.value)
            for path, _, survey in modules
            for member in survey.parameters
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
        from msgflux.nn._checkpoint import save  # which imports safetensors

        save(self, path)

    def load(self, path: str | PathLike[str], *, strict: bool = True) -> LoadResult:
        """Take all of a safetensors file or, raising `StateError` with the cause, none of it."""
        from msgflux.nn._checkpoint import load

        return load(self, path, strict)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in FLAGS:
            check_flag(type(self).__name__, name, value)
        reshapes = isinstance(value, _HOLDERS) or isinstance(vars(self).get(name), _HOLDERS)
        super().__setattr__(name, value)
        if reshapes and self._survey is not None:
            invalidate(self._survey, name)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if self._survey is not None:
            invalidate(self._survey, name)

    def __getstate__(self) -> Any:
        state: Any = super().__getstate__()
        attributes = (state[0] if isinstance(state, tuple) else state) or {}  # a tuple with slots
        kept = {k: v for k, v in attributes.items() if k not in ("_survey", "_path_index")}
        return (kept, state[1]) if isinstance(state, tuple) else kept


_HOLDERS = (Module, Parameter, *CONTAINERS)


def _unique(pairs: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    seen: set[int] = set()
    for name, value in pairs:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value
