"""What passes between a caller and a replica, and how it is pickled.

Both sides list the tensors in a message in the same order, wherever they sit in it. That is how a
gradient finds its way back to a parameter, or to a tensor inside an argument.
"""

import functools
import io
import pickle
import traceback
import weakref
from contextlib import suppress
from typing import Any, NamedTuple, TypedDict

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import is_untracked, received
from msgflux.bridge.internal import is_cancellation
from msgflux.effects.internal import causes_of, is_in_doubt
from msgflux.errors import UsageError
from msgflux.records import Entry
from msgflux.runtime.internal import External
from msgflux.values.internal import Policy

NO_WEIGHTS = b"no weights"  # in place of a reply: send them, and ask again
NO_STREAM = b"no stream"  # likewise: the replica has restarted since the last events


_sent_classes: weakref.WeakSet[type] = weakref.WeakSet()  # by value, as those of a script are


class TapeSettings(TypedDict):
    """The arguments of the `CallLog` that records on a replica for one of the caller's tapes."""

    values: bool
    messages: bool
    max_entries: int
    policy: Policy


class Request(NamedTuple):
    """One call, with what it needs of its caller's context.

    Attributes:
        key_seed: The seed of the idempotency keys inside it.
        refusal: Why it may make no effect, if so.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    metadata: dict[str, Any]
    trace_id: str | None
    headers: dict[str, str]
    tapes: list[TapeSettings]
    seed: Any
    recording: bool
    paused: bool
    key_seed: str | None
    refusal: str | None


class Recorded(NamedTuple):
    """What one of the caller's tapes would have seen."""

    entries: list[Entry]
    dropped: int
    modules: dict[int, int]  # from a `module_id` to that module's place in the snapshot


class Reply(NamedTuple):
    """The outcome of a call.

    Attributes:
        answers: For a call that has gradients, those of its external calls, pickled.
        reached: For each output that has gradients, the operands that it depends on.
        external: All its external calls as one, if the caller asked and it made any.
        cut_off: Whether the call was abandoned, so that what it had done is unknown.
    """

    output: Any = None
    error: BaseException | None = None
    traces: tuple[Recorded, ...] = ()
    answers: bytes = b""
    reached: tuple[frozenset[int], ...] = ()
    external: External | None = None
    cut_off: bool = False


class Packet(NamedTuple):
    data: bytes
    tensors: list[Tensor]


def pack(value: Any) -> Packet:
    file = io.BytesIO()
    pickler = _pickler()(file, pickle.HIGHEST_PROTOCOL)
    pickler.tensors = []
    pickler.dump(value)
    return Packet(file.getvalue(), pickler.tensors)


def unpack(data: bytes, *, plain: bool = False) -> tuple[Any, list[Tensor]]:
    """The value and its tensors.

    `plain` is for what comes back from a replica: a parameter comes as an ordinary tensor, and
    the classes that were sent from here stay as they are.
    """
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.tensors, unpickler.plain = [], plain
    try:
        return unpickler.load(), unpickler.tensors
    except Exception as error:
        raise UsageError(
            f"What passed between a Remote and its replica cannot be unpickled ({error!r}). "
            "Install the same code here and on every node, or send it with Ray's runtime_env."
        ) from error


def pack_error(error: BaseException, reply: Reply = Reply()) -> bytes:  # noqa: B008 - immutable
    """An error, in place of the reply's outcome."""
    return pack(reply._replace(output=None, error=error, answers=b"", reached=())).data


def with_traceback(error: BaseException) -> BaseException:
    """The error with its traceback as text, which pickling would drop. A cancellation goes on."""
    if is_cancellation(error):
        raise error
    if any(causes_of(error)) and is_in_doubt(error):
        vars(error)["in_doubt"] = True  # since its causes, which may be what tells, stay here
    error.add_note("On the replica:\n" + "".join(traceback.format_exception(error)).rstrip())
    return error


def needing_gradients(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.requires_grad]


def can_pack(value: Any) -> bool:
    try:
        pack(value)
    except Exception:
        return False
    return True


def unsendable(what: str, error: Exception) -> UsageError:
    return UsageError(
        f"{what} cannot be pickled, so it cannot pass between processes ({error}). Use plain "
        "data, such as a path in place of an open file."
    )


@functools.cache
def _pickler() -> Any:
    from ray.cloudpickle import CloudPickler  # late, since it is optional

    class Pickler(CloudPickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Tensor):
                self.tensors.append(value)
                flags = value.requires_grad, is_untracked(value)
                return _tensor, (type(value), value.value(), *flags)
            if isinstance(value, BaseException) and _pickles_as_built_in(type(value)):
                return _reduce_error(value)
            reduced = super().reducer_override(value)
            if reduced is not NotImplemented and isinstance(value, type):
                _sent_classes.add(value)
            return reduced

    return Pickler


class _Unpickler(pickle.Unpickler):
    tensors: list[Tensor]
    plain: bool

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name == _tensor.__name__:
            return functools.partial(_tensor, into=self.tensors, plain=self.plain)
        found = super().find_class(module, name)
        if self.plain and name == "_class_setstate":
            return functools.partial(_fill_class, found)
        return found


def _fill_class(fill: Any, kind: type, state: Any) -> None:
    """Cloudpickle would swap a known class's methods for copies, cut off from their globals."""
    if kind not in _sent_classes:
        fill(kind, state)


def _tensor(
    kind: type[Tensor], data: Any, leaf: bool, untracked: bool, *, into: list[Tensor], plain: bool
) -> Tensor:
    tensor = received(Tensor if plain else kind, data, requires_grad=leaf, untracked=untracked)
    into.append(tensor)
    return tensor


def _pickles_as_built_in(kind: type) -> bool:
    owner = next(c for c in kind.__mro__ if {"__reduce__", "__reduce_ex__"} & vars(c).keys())
    return owner.__module__ == "builtins"


def _reduce_error(error: BaseException) -> tuple[Any, ...]:
    """Pickle would call the class with `args`, which few constructors of their own accept."""
    reduced: Any = error.__reduce__()
    _, args, *rest = reduced
    state: Any = (rest and rest[0]) or {}

    def portable(value: Any) -> Any:
        return value if isinstance(value, BaseException) or can_pack(value) else repr(value)

    arguments = type(error), tuple(map(portable, args))
    return _error, arguments, {name: portable(value) for name, value in state.items()}


def _error(kind: Any, args: tuple[Any, ...]) -> Any:
    base: Any = next(c for c in kind.__mro__ if c.__module__ == "builtins")
    error = base.__new__(kind, *args)
    error.args = args
    with suppress(TypeError):
        base.__init__(error, *args)
    return error
