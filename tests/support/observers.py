"""Every way to watch a run."""

import logging
from contextlib import ExitStack, contextmanager

from opentelemetry.sdk.trace import TracerProvider

import msgflux as mf
from msgflux.observe import FlightRecorder, LoggingHooks, OpenTelemetryHooks
from tests.support import Witness

_SINGLE = ("tape", "tape with values", "logs", "spans", "recorder", "global observer")
WATCHERS = ("no one", *_SINGLE, "all")


@contextmanager
def watched_by(who, folder):
    """`who` is one of `WATCHERS`. The flight recorder writes to `folder`."""
    with ExitStack() as stack:
        for one in _SINGLE:
            if who in (one, "all"):
                stack.enter_context(_context(one, folder, stack))
        yield


def _context(who, folder, stack):
    match who:
        case "tape" | "tape with values":
            return mf.Tape(values=who != "tape")
        case "global observer":
            return mf.register_global_hooks(Witness())
        case "logs":
            logger = logging.Logger("watching", logging.DEBUG)
            logger.addHandler(logging.NullHandler())
            observer = LoggingHooks(logger, values=True)
        case "spans":
            observer = OpenTelemetryHooks(TracerProvider(shutdown_on_exit=False), values=True)
        case "recorder":
            stack.callback((observer := FlightRecorder(folder)).close)
    return mf.ExecutionContext(hooks=[observer])
