"""One call on a replica, in the likeness of its caller's context."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

from msgflux.autodiff import Tensor, no_grad
from msgflux.autodiff.internal import GradBlock, RandomStream, leaf_keys, own_stream
from msgflux.errors import GradientError
from msgflux.nn import Module
from msgflux.ray._answers import Answers
from msgflux.ray._snapshot import Version
from msgflux.ray._wire import (
    Reply,
    Request,
    TapeSettings,
    Trace,
    pack,
    pack_error,
    tracked,
    unsendable,
    with_traceback,
)
from msgflux.runtime import Call, ExecutionContext, ForwardHooks
from msgflux.runtime.internal import call_cell, current_scope, is_listening
from msgflux.tape import Tape
from msgflux.tape.internal import log_of


class _Carrier(ForwardHooks):
    """Hands the caller's trace on to requests made here, if this process has no spans."""

    def __init__(self, headers: dict[str, str]) -> None:
        self._headers = headers

    def _propagate(self, headers: dict[str, str]) -> None:
        for name, value in self._headers.items():
            headers.setdefault(name, value)


async def forward(version: Version, request: Request, tensors: list[Tensor]) -> bytes:
    tapes = list(map(_tape, request.tapes))
    observers: list[ForwardHooks] = [*tapes]
    if request.headers or is_listening():  # events get their paths from any observer
        observers.append(_Carrier(request.headers))
    answers = Answers() if request.recording else None
    if answers is not None:
        observers.append(answers)
    output = error = None
    try:
        with like_the_caller(request, observers):
            output = await version.step.acall(*request.args, **request.kwargs)
    except BaseException as caught:
        error = with_traceback(caught)
    traces = tuple(_trace(tape, version) for tape in tapes)
    try:
        reply = Reply(output, error, traces)
        if answers is not None and (outputs := tracked(pack(output).tensors)):
            reached = reached_by(outputs, [*version.operands, *tracked(tensors)], version.step)
            reply = Reply(output, None, traces, answers.packed(), reached)
        return pack(tuple(reply)).data
    except GradientError as refusal:
        return pack_error(refusal, traces)
    except Exception as fault:
        what = "result" if error is None else f"error, a {type(error).__name__},"
        return pack_error(unsendable(f"{version.step.name}'s {what}", fault), traces)


def like_the_caller(
    request: Request, observers: Sequence[ForwardHooks]
) -> AbstractContextManager[object]:
    own_stream.set(RandomStream(request.seed))  # each call has a task, and so a context, of its own
    if request.trace_id is not None:
        call_cell.set((_stand_in(request.trace_id),))
    if not (observers or request.metadata or request.headers or request.recording):
        return no_grad() if request.paused else nullcontext()
    with ExitStack() as stack:
        if observers or request.metadata:
            stack.enter_context(ExecutionContext(hooks=observers, metadata=request.metadata))
        if request.headers:
            _join_trace(request.headers, stack)
        if request.recording:
            stack.enter_context(GradBlock(record=True))
        elif request.paused:
            stack.enter_context(no_grad())
        return stack.pop_all()


def _stand_in(trace_id: str) -> Call:
    """The `Remote`'s call, as a parent from which those here take their trace. No one sees it."""
    call = Call(current_scope.get(), None, None, None, "Remote", "", (), {})
    call._trace_id.append(trace_id)
    return call


def _join_trace(headers: dict[str, str], stack: ExitStack) -> None:
    try:
        from opentelemetry import context, propagate
    except ImportError:
        return
    stack.callback(context.detach, context.attach(propagate.extract(headers)))


def _tape(settings: TapeSettings) -> Tape:
    values, messages, max_entries, policy = settings
    tape = Tape(values=values, max_entries=max_entries)
    log_of(tape).policy = policy
    log_of(tape).messages = messages
    return tape


def _trace(tape: Tape, version: Version) -> Trace:
    log_of(tape).close()
    used = {entry.module_id for entry in tape.entries}
    places = {key: place for key, place in version.places.items() if key in used}
    return Trace(tape.entries, tape.dropped, places)


def reached_by(
    outputs: list[Tensor], operands: list[Tensor], step: Module
) -> tuple[frozenset[int], ...]:
    places = {operand.grad_key: place for place, operand in enumerate(operands)}
    found = []
    for output in outputs:
        leaves = leaf_keys(output)
        if not all(key in places for key in leaves):
            raise GradientError(
                f"{step.name}'s result depends on a tensor that needs a gradient but exists only "
                "on the replica, such as a global parameter. Make it an attribute of the module, "
                "or detach() it."
            )
        found.append(frozenset(places[key] for key in leaves))
    return tuple(found)
