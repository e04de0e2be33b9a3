"""A tape that is not yet written out, because most are thrown away."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import Any

from msgflux.nn import Module
from msgflux.observe._disclosure import Disclosure
from msgflux.runtime import Call, ForwardHooks
from msgflux.runtime.internal import Scope, StandIn
from msgflux.tape import Tape
from msgflux.tape.internal import log_of
from msgflux.values import Spec
from msgflux.values.internal import argument_names, input_specs, output_specs

MOST = 128  # calls that may wait; until they are entered, their values stay alive


class Draft:
    """Keeps the calls under one outermost call, and makes entries of them only when it must.

    Values must be copied at once. Of the specs, only a list's length can change in the meantime.

    Attributes:
        patience: An outermost call that succeeds within so many nanoseconds is of no interest.
            It is -1 for one of the sample.
        root: The id of the outermost call, once it has one.
        eager: Whether each call is entered as it comes. Once there is a tape, it is.
        waiting: The calls that are not yet entered, in the order in which they began.
        scope: While calls may be taken as notes, that in which the outermost one began.
        everywhere: With notes, the observers that the process had then.
        metadata: With notes, that of the outermost call.
        module: With notes, that of the outermost call.
    """

    root: int
    everywhere: tuple[ForwardHooks, ...]
    metadata: Mapping[str, Any]
    module: Module

    def __init__(self, recorder: ForwardHooks, show: Disclosure, patience: float) -> None:
        self.recorder = recorder
        self.patience = patience
        self.closed = False
        self.eager = show.values
        self.scope: Scope | None = None
        self._show = show
        self.waiting: list[Call | StandIn] = []
        self.specs: dict[tuple[int, str], tuple[Spec, ...]] = {}
        self._tape: Tape | None = None
        self.lock = threading.RLock()

    def adopt(self, call: Call) -> None:
        """Make this the draft of an outermost call, and of those inside it."""
        self.root = call.id
        call._inherited = {**call._inherited, self.recorder: self}

    def begin(self, call: Call) -> None:
        for value in (*call.args, *call.kwargs.values()) if call.kwargs else call.args:
            if type(value) is list and not self.eager:
                names = argument_names(call.module)
                self.specs[call.id, "inputs"] = input_specs(names, call.args, call.kwargs)
                break
        self.waiting.append(call)
        if self.eager or len(self.waiting) >= MOST:
            self.tape()

    def end(self, call: Call) -> None:
        """Needed only if `eager`, or if the output is a list or a tuple."""
        if self.eager:
            log_of(self.tape()).end(call)
        elif call.error is None:
            self.specs[call.id, "outputs"] = output_specs(call.output)

    def tape(self) -> Tape:
        """The tape, brought up to date."""
        with self.lock:
            # First, so that a call which ends meanwhile is seen by one of us.
            self.eager, self.scope = True, None
            if self._tape is None:
                self._tape = Tape(values=self._show.values)
                log_of(self._tape).policy = self._show.policy
                log_of(self._tape).messages = self._show.messages
            log = log_of(self._tape)
            while self.waiting:
                call = self.waiting.pop(0)
                call = call[0] if isinstance(call, StandIn) else call
                log.begin(call)
                if call.status != "running":
                    log.end(call)
                for side in ("inputs", "outputs") if self.specs else ():
                    specs = self.specs.pop((call.id, side), None)
                    if specs is not None and call.id in log.by_id:
                        setattr(log.by_id[call.id], side, specs)
            return self._tape

    def close(self) -> None:
        """Let go of everything, since work that outlives the request still leads here."""
        with self.lock:
            self.closed = True
            self._tape = self.scope = None
            self.waiting.clear()
