"""What calling a module costs, with a `forward` that only returns its argument.

Hooks do nothing, and receive the keyword arguments on both sides. The tape keeps an entry for each
call, and opening and freeing it is included. The span is made current, as nesting requires, around
a plain function; it has no attributes and goes to no processor or exporter. Each figure is the best
of 200 interleaved runs of 500 calls.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Tracer

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row, compare

CALLS = 500


class Ours(nn.Module):
    def forward(self, x: int) -> int:
        return x


class Theirs(torch.nn.Module):
    def forward(self, x: int) -> int:
        return x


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


def rows() -> Iterator[Row]:
    ours, theirs = Ours(), Theirs()
    sides = partial(call_ours, ours), partial(call_theirs, theirs)
    yield compare("a call, no hooks", "torch.nn.Module", *sides, operations=CALLS, target=0.6)

    ours.register_forward_pre_hook(before)
    ours.register_forward_hook(after)
    theirs.register_forward_pre_hook(before, with_kwargs=True)
    theirs.register_forward_hook(after, with_kwargs=True)
    yield compare(
        "a call, one pre and one post hook", "torch.nn.Module", *sides, operations=CALLS, target=0.4
    )

    ours = Ours()
    tracer = TracerProvider(sampler=ALWAYS_ON).get_tracer(__name__)
    with tracer.start_as_current_span("check") as span:
        assert span.is_recording(), "the SDK is switched off; unset OTEL_SDK_DISABLED"
    assert len(call_on_tape(ours).entries) == CALLS
    yield compare(
        "a call on a tape",
        "OpenTelemetry SDK span",
        partial(call_on_tape, ours),
        partial(call_in_spans, tracer, ours.forward),
        operations=CALLS,
        target=0.4,
    )
