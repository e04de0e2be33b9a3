"""One call on a replica, in the likeness of its caller's context; and that call's backward."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from msgflux.autodiff._node import Leaf
from msgflux.autodiff._random import Branch, own_stream
from msgflux.autodiff._scope import Block, no_grad
from msgflux.autodiff._sweep import Path, pull_back
from msgflux.autodiff._tensor import Tensor
from msgflux.errors import GradientError
from msgflux.nn._module import Module
from msgflux.ray._wire import Reply, Request, TapeSettings, Trace, pack, tracked, unpack, unsendable
from msgflux.runtime._call import Call, is_cancellation
from msgflux.runtime._context import ExecutionContext, ForwardHooks
from msgflux.runtime._events import is_listening
from msgflux.runtime._jobs import run_in_thread
from msgflux.tape._entry import Entry
from msgflux.tape._log import CallLog
from msgflux.tape._redact import Redactor
from msgflux.tape._replay._player import Player
from msgflux.tape._replay._types import Rebuilder
from msgflux.tape._tape import Tape

_NO_LIMIT = 2**62


class Version:
    """A snapshot, unpickled."""

    def __init__(self, modules: list[Module], tensors: list[Tensor]) -> None:
        self.step = modules[0]
        self.modules = modules
        self.places = {id(module): place for place, module in enumerate(modules)}
        self.operands = tracked(tensors)


class _Carrier(ForwardHooks):
    """Hands the caller's trace on to requests made here, if this process has no spans."""

    def __init__(self, headers: dict[str, str]) -> None:
        self._headers = headers

    def _propagate(self, headers: dict[str, str]) -> None:
        for name, value in self._headers.items():
            headers.setdefault(name, value)


class _Verbatim(Redactor):
    """For answers that go nowhere but to the backward pass, which needs them as they were."""

    def _hides(self, key: object) -> bool:
        return False

    def _scrub(self, text: str) -> str:
        return text


def _log(*, values: bool) -> CallLog:
    return CallLog(values=values, max_entries=_NO_LIMIT, redactor=_Verbatim())


class _Script(ForwardHooks):
    """A tape to recompute from. Only external calls have values, so no activation is copied."""

    def __init__(self) -> None:
        self._calls, self._answers = _log(values=False), _log(values=True)

    def on_forward_begin(self, call: Call) -> None:
        self._calls.begin(call)
        if call.module is not None and call.module.external:
            self._answers.begin(call)

    def on_forward_end(self, call: Call) -> None:
        self._calls.end(call)
        self._answers.end(call)

    def packed(self) -> bytes:
        self._calls.close()
        for entry in self._answers.entries:
            self._calls.by_id[entry.id]._values = entry._values
        return pack((self._calls.entries, self._answers.classes)).data


async def forward(version: Version, request: Request, tensors: list[Tensor]) -> bytes:
    tapes = list(map(_tape, request.tapes))
    observers: list[ForwardHooks] = [*tapes]
    if request.headers or is_listening():  # events get their paths from any observer
        observers.append(_Carrier(request.headers))
    script = _Script() if request.recording else None
    if script is not None:
        observers.append(script)
    output = error = None
    try:
        with _like_the_caller(request, observers):
            output = await version.step.acall(*request.args, **request.kwargs)
    except BaseException as caught:
        error = _noted(caught)
    traces = tuple(_trace(tape, version) for tape in tapes)
    try:
        reply = Reply(output, error, traces)
        if script is not None and (outputs := tracked(pack(output).tensors)):
            reached = _reached(outputs, [*version.operands, *tracked(tensors)], version.step)
            reply = Reply(output, None, traces, script.packed(), reached)
        return pack(tuple(reply)).data
    except GradientError as refusal:
        return failure(refusal, traces)
    except Exception as fault:
        what = "result" if error is None else f"error, a {type(error).__name__},"
        return failure(unsendable(f"{version.step.name}'s {what}", fault), traces)


async def backward(version: Version, request: Request, tensors: list[Tensor], work: bytes) -> bytes:
    """Run a call again, and answer with the cotangent of each operand, or `None`."""
    step, operands = version.step, [*version.operands, *tracked(tensors)]
    try:
        script, reached, expected, cotangents, wanted = unpack(work)[0]
        log = _log(values=True)
        log.entries, log.classes = unpack(script)[0]
        root: Entry = log.entries[0]
        player = Player(log, root, Rebuilder(log.classes, (), step))
        # With any observer at all, calls get records, and so pass the interceptor.
        replay = ExecutionContext(hooks=[ForwardHooks()])
        replay._interceptor = player
        with _like_the_caller(request, ()), replay:
            output = await step.acall(*request.args, **request.kwargs)
        if player.failure is not None:
            raise player.failure
        outputs = tracked(pack(output).tensors)
        if _reached(outputs, operands, step) != reached or not all(map(_close, outputs, expected)):
            raise GradientError(
                f"{step.name} gave another result when it was run again for backward, so its "
                "gradient would be wrong. Read clocks, counters and your own random numbers "
                "through an external module, keep parameters out of external modules, and do "
                "not draw dropout masks in concurrent branches."
            )
        keys = [one.grad_key if want else None for one, want in zip(operands, wanted, strict=True)]
        found = await run_in_thread(partial(_sweep, outputs, cotangents, keys))
        return pack((found,)).data
    except BaseException as error:
        return failure(_noted(error))


def failure(error: BaseException, traces: tuple[Trace, ...] = ()) -> bytes:
    return pack((None, error, traces)).data


def _noted(error: BaseException) -> BaseException:
    """The error with its traceback as text, which pickling would drop."""
    if is_cancellation(error):
        raise error
    error.add_note("On the replica:\n" + "".join(traceback.format_exception(error)).rstrip())
    return error


@contextmanager
def _like_the_caller(request: Request, observers: Sequence[ForwardHooks]) -> Iterator[None]:
    own_stream.set(Branch(request.seed))  # each call has a task, and so a context, of its own
    with ExitStack() as stack:
        if observers or request.metadata:
            stack.enter_context(ExecutionContext(hooks=observers, metadata=request.metadata))
        if request.headers:
            _join_trace(request.headers, stack)
        if request.recording:
            stack.enter_context(Block(record=True))
        elif request.paused:
            stack.enter_context(no_grad())
        yield


def _join_trace(headers: dict[str, str], stack: ExitStack) -> None:
    try:
        from opentelemetry import context, propagate
    except ImportError:
        return
    stack.callback(context.detach, context.attach(propagate.extract(headers)))


def _tape(settings: TapeSettings) -> Tape:
    values, messages, max_entries, redactor = settings
    tape = Tape(values=values, max_entries=max_entries, redact=redactor)
    tape._log.messages = messages
    return tape


def _trace(tape: Tape, version: Version) -> Trace:
    tape._log.close()
    used = {entry.module_id for entry in tape.entries}
    places = {key: place for key, place in version.places.items() if key in used}
    return Trace(tape.entries, tape.dropped, places)


def _reached(
    outputs: list[Tensor], operands: list[Tensor], step: Module
) -> tuple[frozenset[int], ...]:
    places = {operand.grad_key: place for place, operand in enumerate(operands)}
    found = []
    for output in outputs:
        assert output._source is not None
        leaves = [one._key for one in Path([output._source]).steps if type(one) is Leaf]
        if not all(key in places for key in leaves):
            raise GradientError(
                f"{step.name}'s result depends on a tensor that needs a gradient but exists only "
                "on the replica, such as a global parameter. Make it an attribute of the module, "
                "or detach() it."
            )
        found.append(frozenset(places[key] for key in leaves))
    return tuple(found)


def _close(output: Tensor, expected: Any) -> bool:
    """Equal but for rounding, in which machines may differ."""
    if output.shape != expected.shape:
        return False
    share = np.sqrt(np.finfo(output.dtype).eps)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(output.value(), expected, share, share * scale, equal_nan=True))


def _sweep(outputs: list[Tensor], cotangents: list[Any], keys: list[int | None]) -> list[Any]:
    seeds: dict[int, Any] = {}
    targets = []
    for output, cotangent in zip(outputs, cotangents, strict=True):
        if cotangent is not None and (source := output._source) is not None:
            targets.append(source)
            seeds[source._key] = (
                cotangent + seeds[source._key] if source._key in seeds else cotangent
            )
    wanted = {key for key in keys if key is not None}
    found = pull_back(Path(targets, wanted), seeds, wanted)
    return [None if key is None else found.get(key) for key in keys]
