"""Observers, which see calls and cannot change them."""

import logging
import sys
import traceback
from collections.abc import Iterable
from typing import Any

from msgflux.basics.internal import is_async, is_internal
from msgflux.errors import UsageError
from msgflux.runtime._call import Call


class ForwardHooks:
    """An observer: it sees every call in a run, and cannot change any.

    Both methods run inline, in the call's own context, and may be called from several threads
    at once. An exception in either is logged on the `msgflux` logger, without its text, and
    goes no further.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for method in ("on_forward_begin", "on_forward_end"):
            if is_async(getattr(cls, method)):
                raise UsageError(
                    f"{cls.__name__}.{method} is async, but observers run inline. Make it a plain "
                    "def, and hand slow work to a queue."
                )

    def on_forward_begin(self, call: Call) -> None:
        """Called before the module's pre-hooks."""

    def on_forward_end(self, call: Call) -> None:
        """Called once for each begin, after the module's post or error hooks."""

    def _on_event(self, call: Call, type: str, data: object) -> None:
        """Called for each event that a stream takes from the call."""

    def _propagate(self, headers: dict[str, str]) -> None:
        """Add the headers that let another process join this observer's trace."""

    def _log_of(self, call: Call) -> object:
        """The call log that takes the entries which this call makes in another process, if any."""


def merge(*groups: Iterable[ForwardHooks]) -> tuple[ForwardHooks, ...]:
    """Join groups of observers, keeping each once, so that it gets one begin for each call."""
    return tuple({id(observer): observer for group in groups for observer in group}.values())


def checked_observer(observer: object) -> ForwardHooks:
    if isinstance(observer, ForwardHooks):
        return observer
    found = f"the class {observer.__name__}" if isinstance(observer, type) else repr(observer)
    raise UsageError(f"An observer is an instance of a ForwardHooks subclass, but got {found}.")


def log_failure(what: str) -> None:
    """Log the exception being handled, by type and lines. Its text may hold a request's data."""
    kind, _, trace = sys.exc_info()
    frames = list(traceback.walk_tb(trace))
    shown = [pair for pair in frames if not is_internal(pair[0])] or frames
    lines = "".join(traceback.StackSummary.extract(iter(shown[-10:])).format()).rstrip()
    logging.getLogger("msgflux").error(
        "%s: %s, raised at\n%s", what, getattr(kind, "__name__", kind), lines
    )
