"""Follows a live run, call by call, and carries out what the policy says of each."""

import dataclasses
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NoReturn

from msgflux.bridge.internal import Mode, guard, setting
from msgflux.effects.internal import Effect, effect_of, enclosure, label_of, seed_of
from msgflux.errors import ReplayMismatch
from msgflux.nn import Module
from msgflux.nn.internal import is_batch, overrides_its_call
from msgflux.records import Entry
from msgflux.records.internal import CallLog
from msgflux.replay import _stops as stops
from msgflux.replay._answers import Answers
from msgflux.replay._choices import Choices, Stub
from msgflux.replay._history import History, Today
from msgflux.replay._matching import Match, Matcher
from msgflux.replay._metadata import Metadata, WatchedMetadata
from msgflux.replay._offline import watch_network
from msgflux.replay._patience import Patience
from msgflux.replay._policy import Durable, Policy, Replaying, Resuming, Verdict
from msgflux.replay._stops import Stop
from msgflux.replay._types import Rebuilder
from msgflux.replay._unused import Unused
from msgflux.runtime.internal import (
    External,
    Interceptor,
    Proceed,
    TrackedCall,
    current_scope,
    intercepting,
    lapse_around,
    network_guard,
    new_run,
)
from msgflux.values.internal import Policy as Redaction

_LEAVE_BRANCHES_OUT = {"winner", "failed", "expired", "lost"}  # decisions, recorded or new


class Player(Interceptor):
    """The interceptor of one replay or resume.

    Args:
        log: What the tape holds.
        root: The call to replay, or `None` for every outermost call.
        module: Today's module for that call.
        rebuild: Gives recorded values their classes.
        choices: The calls that the user has named.
        resume: Whether what is not settled is to really run.
        durable: Whether the log is the journal of a durable run, which is resumed.
        redact: What a stop must not show of a journal's values, which are whole.
        allow_redacted: Whether a real call may follow a value that was redacted.

    Attributes:
        failure: The first stop. It counts even if the pipeline catches it.
        advice: A note for that error, if the ways on that it names are not open to the user.
    """

    def __init__(
        self,
        log: CallLog,
        root: Entry | None,
        module: Module | None,
        rebuild: Rebuilder,
        choices: Choices | None = None,
        *,
        resume: bool = False,
        durable: bool = False,
        redact: Redaction | None = None,
        allow_redacted: bool = False,
    ) -> None:
        watch_network()
        self.failure: ReplayMismatch | None = None
        self.advice: str | None = None
        self.today = Today(module, root.path if root else "", choices or Choices(), rebuild)
        self._trial = self.today.choices.trial
        self._metadata = None if root is None else Metadata(log, root, rebuild)
        entries = log.resumed if resume and log.resumed else log.entries
        root = root and next(entry for entry in entries if entry.id == root.id)
        self.history = History(entries, root, self.today)
        self.matcher = Matcher(log, entries, self.history, self.today, resume, redact)
        self.unused = Unused(self.history, self.matcher.recorded.keys)
        self.answers = Answers(self.history, rebuild, self.stop)
        parts = log, self.history, self.today, self.matcher.recorded, self.unused
        policy = Durable if durable else Resuming if resume else Replaying
        self._policy: Policy = policy(*parts, allow_redacted)
        self._resume, self._allow_redacted, self._ended = resume, allow_redacted, False
        self._durable, self._patience = durable, Patience()
        self._lock = threading.RLock()

    @contextmanager
    def playing(self) -> Iterator[None]:
        """The block whose calls this follows."""
        metadata = None if self._metadata is None else self._metadata.values
        try:
            with new_run(), intercepting(self, metadata):
                yield
        finally:
            self._ended = True

    def stop(self, error: ReplayMismatch) -> NoReturn:
        if self.failure is None and self.advice is not None:
            error.add_note(self.advice)
        self.failure = self.failure or error
        raise error

    def shown(self, metadata: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._metadata is None or not self._metadata.lost:
            return metadata
        return WatchedMetadata(metadata, partial(self._on_metadata_read, self._metadata))

    def _on_metadata_read(self, recorded: Metadata, key: str, value: object) -> None:
        if key in recorded.lost and value is recorded.values[key]:
            if recorded.lost[key] == "missing":
                self.stop(stops.lacks_metadata(key))
            self.answers.note_redacted(f"the metadata's {key!r}")

    async def intercept(self, call: TrackedCall, proceed: Proceed, mode: Mode) -> Any:
        if _innermost_player() is not self:  # a replay inside a replay goes by its own tape
            return await proceed()
        with self._lock:
            match = self.matcher.match(call)
        try:
            with self._patience.following(match):
                return await self._play(match, call, proceed, mode)
        finally:
            match.after_stop = self.failure is not None
            del call  # Break the reference cycle: it will hold the error, which holds this frame.

    def needs_inner_calls(self, call: TrackedCall) -> bool:
        """False if a resume has nothing to answer, and nothing to refuse, inside a wrapper."""
        if _innermost_player() is not self:
            return False
        with self._lock:
            match, root = self.matcher.matches[call.id], self.history.root
            if not self._resume or root is None or call.recorded is not None:
                return True
            names = {member.name for member in call.module.modules()}
            alike = (one for one in self.unused.within(root) if one.name in names)
            return bool(
                self._refusal(match)
                or self.unused.before(match)
                or any(self.today.module_of(one) is None for one in alike)  # it has moved
                or self.matcher.has_binding_step(call)
            )

    async def _play(self, match: Match, call: TrackedCall, proceed: Proceed, mode: Mode) -> Any:
        entry = match.entry
        self._prepare(match, call)
        verdict = await self._ask(match, partial(self._policy.verdict, match, call.module), mode)
        if entry is not None and verdict == "answer":
            self._count_as_made(match, entry, call)
            call.replayed = True
            if self._trial is not None:
                self._trial.note_answer(call.id, entry, match.is_live_read)
            return await self.answers.outcome(entry, call, mode)
        if entry is not None and verdict == "wait":
            await self._wait(match, entry, call, mode)
            verdict = await self._ask(
                match, partial(self._policy.after_waiting, match, entry), mode
            )
        if isinstance(verdict, Stop):
            if (stub := self.today.choices.stub_for(match.paths)) is not None:
                return await self._stub(stub, match, verdict, call, mode)
            if not match.live:
                self.stop(verdict.error)
            with self._lock:
                for one in verdict.about:
                    self.unused.excuse(one, "passed" if verdict.passes else "replaced")
        return await self._run(match, call, proceed, mode)

    def _prepare(self, match: Match, call: TrackedCall) -> None:
        entry = match.entry
        if match.safety is not None and (refusal := self._ending(match)) is not None:
            raise refusal
        if entry is None:
            return
        if entry is self.history.root and overrides_its_call(call.module) and not match.is_equal:
            self.stop(stops.changes_its_arguments(entry))
        if match.is_equal and entry._key_seed is not None:
            seed_of(call, entry._key_seed)

    async def _ask(self, match: Match, question: Callable[[], Verdict], mode: Mode) -> Verdict:
        """The policy's verdict, once the other tasks can no longer change it."""
        while True:
            with self._lock:
                verdict = question()
            if not isinstance(verdict, Stop) or not verdict.may_lapse or self.failure:
                return verdict
            if not await self._patience.wait(mode, last=verdict.passes):
                return verdict

    async def _wait(self, match: Match, entry: Entry, call: TrackedCall, mode: Mode) -> None:
        try:
            await self.answers.wait_to_be_cancelled(entry, mode)
        except BaseException:
            self._count_as_made(match, entry, call)
            call.replayed = True
            raise

    async def _stub(
        self, stub: Stub, match: Match, stop: Stop, call: TrackedCall, mode: Mode
    ) -> Any:
        with self._lock:
            for one in stop.about:
                (self.unused.pass_by if stop.passes else self.unused.set_aside)(one)
            if match.entry is not None:
                self.unused.set_aside(match.entry)
        call.replayed = True
        with setting(network_guard, None):
            function = partial(stub, *call.args, **call.kwargs)
            output = await mode.call(function, f"The stub of {match.name}", blocking=False)
        match.stubbed = () if stop.passes else stop.about
        if match.safety is not None:
            _note(call, External(match.safety, "succeeded"))
        return output

    async def _run(self, match: Match, call: TrackedCall, proceed: Proceed, mode: Mode) -> Any:
        entry = match.entry
        if match.safety is not None:
            await lapse_around(call, mode)
            if (refusal := self._refusal(match)) is not None:
                self.stop(refusal)
            with self._lock:
                if self._trial is not None and not match.outside:
                    self._trial.live_calls += 1
                match.outside = True
        with self._lock:
            match.ran, call.recorded = True, self._policy.decisions(match)
            if entry is not None:
                self.unused.use(entry)
        decided = call.recorded or {}
        try:
            with setting(
                network_guard, None if match.outside else partial(self._on_network, match)
            ):
                output = await proceed()
        except Exception:
            if entry is not None and {*decided, *call.decisions} & _LEAVE_BRANCHES_OUT:
                self._count_as_made(match, entry)
            raise
        if entry is not None and ("winner" in decided or "winner" in call.decisions):
            self._count_as_made(match, entry)
        verdict = await self._ask(match, partial(self._policy.on_return, match), mode)
        if isinstance(verdict, Stop):
            self.stop(verdict.error)
        if entry is not None and call.recorded is not None and is_batch(call.module):
            return self.answers.unless_rounded(entry, output)
        return output

    def _ending(self, match: Match) -> ReplayMismatch | None:
        """Why the run is over, if it is. A durable run lets an external call finish its work."""
        is_inner = match.above is not None and match.above.outside
        if (self._durable and is_inner) or not (self.failure or self._ended):
            return None
        return self.failure or stops.too_late(match)

    def _refusal(self, match: Match) -> ReplayMismatch | None:
        """Why no call may really be made now, if so. No choice of the user's lifts this."""
        if (ending := self._ending(match)) is not None:
            return ending
        why = self._trial and self._trial.against_effects
        if why and match.safety != "idempotent" and not match.outside:
            return stops.no_effects(match, why)
        source = None if self._allow_redacted else self.answers.gave_redacted
        if source is not None and (self._resume or match.safety != "idempotent"):
            return stops.after_redacted(match, source)
        return None

    def _on_network(self, match: Match, what: str) -> None:
        if self._policy.is_offline(match):
            self.stop(stops.goes_online(match, what, self._resume))
        if self.failure is not None:  # the code may take the stop for a failure, and undo its work
            raise self.failure

    def _count_as_made(self, match: Match, entry: Entry, call: TrackedCall | None = None) -> None:
        """The effects inside a recorded call count as this run's, for a `Retry` around it too."""
        with self._lock:
            effects = self.unused.within(entry)
            self.unused.set_aside(entry)
            # A later call with the same inputs must not get those that were left out of this one.
            for one in self.history.inside(entry) if match.is_equal else ():
                self.matcher.recorded.take(one)
        externals = self.history.externals
        if call is not None and entry.id in externals:
            _note(call, dataclasses.replace(externals[entry.id]))
        with guard.lock:
            for one in (one for one in effects if call is None or one is not entry):
                label = label_of(one.name, one.path)
                enclosure.get().note(Effect(label, 0, "", "", externals[one.id]))


def _note(call: TrackedCall, external: External) -> None:
    call.external = external
    effect = effect_of(call, external, call.args, call.kwargs)
    with guard.lock:
        enclosure.get().note(effect)


def _innermost_player() -> Player | None:
    chain = current_scope.get().all_interceptors()
    return next((one for one in reversed(chain) if isinstance(one, Player)), None)
