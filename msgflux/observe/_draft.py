"""A tape that is not yet written out, because most are thrown away."""

from __future__ import annotations

import threading
from collections import deque

from msgflux.observe._disclosure import Disclosure
from msgflux.runtime._call import Call
from msgflux.tape._spec import Spec, argument_names, input_specs, output_specs
from msgflux.tape._tape import Tape

_MOST = 256  # begins and ends that may wait; until they are entered, their values stay alive


class Draft:
    """Notes the begins and ends under one outermost call, and makes entries only when it must.

    Values must be copied at once. Of the specs, only a list's length can change in the meantime.
    """

    __slots__ = ("_lock", "_notes", "_show", "_tape", "closed", "root")

    def __init__(self, root: int, show: Disclosure) -> None:
        self.root = root
        self.closed = False
        self._show = show
        self._notes: deque[tuple[Call, bool, tuple[Spec, ...] | None]] = deque()
        self._tape: Tape | None = None
        self._lock = threading.RLock()

    def begin(self, call: Call) -> None:
        specs = None
        for value in (*call.args, *call.kwargs.values()) if call.kwargs else call.args:
            if type(value) is list:
                specs = input_specs(argument_names(call.module), call.args, call.kwargs)
                break
        self._notes.append((call, False, specs))
        if self._show.values or len(self._notes) >= _MOST:
            self.tape()

    def end(self, call: Call) -> None:
        kind = type(call.output)
        early = (kind is list or kind is tuple) and call.error is None
        self._notes.append((call, True, output_specs(call.output) if early else None))
        if self._show.values or len(self._notes) >= _MOST:
            self.tape()

    def tape(self) -> Tape:
        """The tape, brought up to date."""
        with self._lock:
            if self._tape is None:
                self._tape = Tape(values=self._show.values, redact=self._show.redactor)
                self._tape._log.messages = self._show.messages
            log = self._tape._log
            while self._notes:
                call, ended, specs = self._notes.popleft()
                (log.end if ended else log.begin)(call)
                if specs is not None and call.id in log.by_id:
                    setattr(log.by_id[call.id], "outputs" if ended else "inputs", specs)
            return self._tape

    def close(self) -> None:
        self.closed = True
        with self._lock:
            self._notes.clear()
