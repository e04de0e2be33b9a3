"""What calling a module costs, with a `forward` that only returns its argument.

Hooks do nothing, and receive the keyword arguments on both sides. The tape keeps an entry for each
call, and opening and freeing it is included. The `FlightRecorder` has its default settings, and the
calls are inside one outermost call, as a pipeline's steps are. The span is made current, as nesting
requires; it has no attributes and goes to no processor or exporter. Each figure is the best of 200
interleaved runs of 500 calls.

Also printed: outermost calls under the recorder, each of which has a tape of its own. One in 100 is
written to disk, and that is included, so these figures are medians of CPU time. Another row stores
no sample, which leaves the recording alone.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Tracer

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row, compare
from msgflux.observe import FlightRecorder, find_tapes

CALLS = 500
TORCH, SPAN = "torch.nn.Module", "OpenTelemetry span"


class Ours(nn.Module):
    def forward(self, x: int) -> int:
        return x


class Theirs(torch.nn.Module):
    def forward(self, x: int) -> int:
        return x


class Pipeline(nn.Module):
    def __init__(self) -> None:
        self.step = Ours()

    def forward(self) -> None:
        call_ours(self.step)


def before(module: object, args: object, kwargs: object) -> None:
    pass


def after(module: object, args: object, kwargs: object, output: object) -> None:
    pass


# A loop for each side, because Python specialises a call site to what it has been calling.
def call_ours(module: Ours) -> None:
    for i in range(CALLS):
        module(i)


def call_theirs(module: Theirs) -> None:
    for i in range(CALLS):
        module(i)


def call_on_tape(module: Ours) -> mf.Tape:
    with mf.Tape() as tape:
        call_ours(module)
    return tape


def call_in_spans(tracer: Tracer, function: Callable[[int], int]) -> None:
    for i in range(CALLS):
        with tracer.start_as_current_span("call"):
            function(i)


def call_recorded(recorder: FlightRecorder, calls: Callable[[], object]) -> None:
    with mf.register_global_hooks(recorder):
        calls()
    recorder.flush()  # or the writing would fall in the peer's time


def against_pytorch() -> Iterator[Row]:
    ours, theirs = Ours(), Theirs()
    sides = partial(call_ours, ours), partial(call_theirs, theirs)
    yield compare("a call, no hooks", TORCH, *sides, operations=CALLS)

    ours.register_forward_pre_hook(before)
    ours.register_forward_hook(after)
    theirs.register_forward_pre_hook(before, with_kwargs=True)
    theirs.register_forward_hook(after, with_kwargs=True)
    yield compare("a call, two hooks", TORCH, *sides, operations=CALLS)


def against_spans(folder: str) -> Iterator[Row]:
    module = Ours()
    tracer = TracerProvider(sampler=ALWAYS_ON).get_tracer(__name__)
    with tracer.start_as_current_span("check") as span:
        assert span.is_recording(), "the SDK is switched off; unset OTEL_SDK_DISABLED"
    spans = partial(call_in_spans, tracer, module.forward)
    each = partial(compare, peer=SPAN, theirs=spans, operations=CALLS)

    assert len(call_on_tape(module).entries) == CALLS
    yield each("a call on a tape", ours=partial(call_on_tape, module))

    recorder, inside = FlightRecorder(folder), Pipeline()
    yield each("a call under the flight recorder", ours=partial(call_recorded, recorder, inside))

    each = partial(each, pick=statistics.median, clock=time.process_time, on_page=False)
    work, outermost = "an outermost call under the flight recorder", partial(call_ours, module)
    yield each(work, ours=partial(call_recorded, recorder, outermost))
    assert recorder.lost == 0
    assert any(len(tape.entries) == 1 for tape in find_tapes(folder))

    unsampled = FlightRecorder(folder, sample=0)
    yield each(f"{work}, sample=0", ours=partial(call_recorded, unsampled, outermost))


def rows() -> Iterator[Row]:
    yield from against_pytorch()
    with tempfile.TemporaryDirectory() as folder:
        yield from against_spans(folder)
