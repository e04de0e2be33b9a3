"""One call on a replica, in a context like its caller's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from msgflux.autodiff import Tensor, no_grad
from msgflux.autodiff.internal import GradBlock, RandomStream, leaf_keys, own_stream
from msgflux.effects.internal import KeySource
from msgflux.errors import GradientError
from msgflux.nn import Module
from msgflux.ray._answers import Answers
from msgflux.ray._effects import ReplicaWitness
from msgflux.ray._snapshot import Version
from msgflux.ray._wire import (
    Recorded,
    Reply,
    Request,
    needing_gradients,
    pack,
    pack_error,
    unsendable,
    with_traceback,
)
from msgflux.records.internal import CallLog, Recorder
from msgflux.runtime import ExecutionContext, ForwardHooks
from msgflux.runtime.internal import continue_trace, is_listening


class _TraceHeaders(ForwardHooks):
    """Hands the caller's trace on to requests made here, if this process has no spans."""

    def __init__(self, headers: dict[str, str]) -> None:
        self._headers = headers

    def _propagate(self, headers: dict[str, str]) -> None:
        for name, value in self._headers.items():
            headers.setdefault(name, value)


async def forward(version: Version, request: Request, tensors: list[Tensor]) -> bytes:
    tapes = [CallLog(**settings) for settings in request.tapes]
    observers: list[ForwardHooks] = [*map(Recorder, tapes)]
    # Events get their paths, and effects are noted, under any observer.
    if request.headers or request.key_seed is not None or is_listening():
        observers.append(_TraceHeaders(request.headers))
    witness = ReplicaWitness(request.refusal)
    answers = Answers() if request.recording else None
    if answers is not None:
        observers.append(answers)
    output = error = None
    try:
        with callers_context(request, observers), witness:
            output = await version.step.acall(*request.args, **request.kwargs)
    except BaseException as caught:
        error = with_traceback(caught)
    traces = tuple(_trace(tape, version) for tape in tapes)
    reply = Reply(output, error, traces, external=witness.summary())
    try:
        if answers is not None and (outputs := needing_gradients(pack(output).tensors)):
            operands = [*version.operands, *needing_gradients(tensors)]
            reached = reached_by(outputs, operands, version.step)
            reply = reply._replace(answers=answers.packed(), reached=reached)
        return pack(reply).data
    except GradientError as refusal:
        return pack_error(refusal, reply)
    except Exception as fault:
        what = "result" if error is None else f"error, a {type(error).__name__},"
        return pack_error(unsendable(f"{version.step.name}'s {what}", fault), reply)


@contextmanager
def callers_context(request: Request, observers: Sequence[ForwardHooks]) -> Iterator[None]:
    """Each call has a task of its own, so what is only set here needs no undoing."""
    own_stream.set(RandomStream(request.seed))
    if request.trace_id is not None:
        continue_trace(request.trace_id)
    if request.headers:
        with suppress(ImportError):
            from opentelemetry import context, propagate  # late, since it is optional

            context.attach(propagate.extract(request.headers))
    gradients = no_grad() if request.paused else GradBlock(record=request.recording)
    keys = nullcontext() if request.key_seed is None else KeySource(request.key_seed)
    with ExecutionContext(hooks=observers, metadata=request.metadata), gradients, keys:
        yield


def _trace(tape: CallLog, version: Version) -> Recorded:
    tape.close()
    used = {entry.module_id for entry in tape.entries}
    places = {key: place for key, place in version.places.items() if key in used}
    return Recorded(tape.entries, tape.dropped, places)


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
