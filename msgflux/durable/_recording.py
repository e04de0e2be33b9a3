"""The interceptors that journal a session's calls: one around the player, and one inside it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from msgflux.basics.internal import Json
from msgflux.bridge.internal import SYNC, LoopCall, Mode, Outcome, cancelled_only_if, this_loop
from msgflux.durable._journal import Journal
from msgflux.durable._waiting import Waiting
from msgflux.durable._writer import Writer
from msgflux.effects.internal import label_of
from msgflux.errors import ReplayMismatch, TapeError
from msgflux.nn.internal import held_safety
from msgflux.replay.internal import Match, Player, Rebuilder
from msgflux.runtime.internal import Interceptor, Proceed, TrackedCall, is_dropped
from msgflux.values.internal import tagged

_BY_TIMING = {"winner", "failed", "expired", "refused", "committed"}


def unstorable(snapshots: Iterable[Json], rebuild: Rebuilder | None = None) -> str | None:
    """Why another process would not get these values back, if so. With `rebuild`, it is tried."""
    parts = list(snapshots)
    for part in tagged(parts, "missing"):
        return (
            f"a {part.get('type')} that cannot be stored ({part.get('reason')}). Use plain data, "
            "and get a live object from mf.dependency()."
        )
    if any(tagged(parts, "redacted")):
        return "a module's own key, which is never stored. Leave it out."
    if rebuild is not None and any(any(tagged(parts, tag)) for tag in ("object", "subclass")):
        try:
            rebuild(parts)
        except TapeError as error:
            return f"a value that could not be read back. {error}"
    return None


class Stubs(Interceptor):
    """Journals what a stub answers, or the run would halt there again when it next wakes."""

    def __init__(self, recording: Recording, player: Player) -> None:
        self._recording, self._player = recording, player

    async def intercept(self, call: TrackedCall, proceed: Proceed, mode: Mode) -> Any:
        output = await proceed()
        match = self._player.matcher.matches[call.id]
        if match.stubbed is None:
            return output
        for entry in match.stubbed:
            if entry is not match.entry:
                self._player.unused.excuse(entry, "replaced")

        async def answer() -> Any:
            return output

        return await self._recording.intercept(call, answer, mode)

    def needs_inner_calls(self, call: TrackedCall) -> bool:
        return False


class Recording(Interceptor):
    """Sees the calls that really run. It commits before an effect, and after any external call."""

    def __init__(self, journal: Journal, writer: Writer, player: Player, waiting: Waiting) -> None:
        self.waiting = waiting
        self._journal, self._writer, self._player = journal, writer, player

    async def intercept(self, call: TrackedCall, proceed: Proceed, mode: Mode) -> Any:
        match = self._player.matcher.matches.get(call.id)
        if match is None:  # it belongs to a replay inside the run
            return await proceed()
        if match.safety is None:
            return await self._inner(call, match, proceed, mode)
        return await self._external(call, match, proceed, mode)

    def needs_inner_calls(self, call: TrackedCall) -> bool:
        """An external call in another process would start without its record."""
        return held_safety(call.module) is not None

    def withholds(self, call: TrackedCall, type: str, data: object) -> bool:
        match = self._player.matcher.matches.get(call.id)
        if match is None:
            return False
        return call.replayed or not self._journal.is_new_event(match, type, data)

    def _is_over(self, match: Match) -> bool:
        """Whether the code is only unwinding. What an external call under way calls goes on."""
        if match.above is not None and match.above.outside:
            return self._writer.is_closed
        return self._writer.is_closing or self._player.failure is not None

    async def _inner(self, call: TrackedCall, match: Match, proceed: Proceed, mode: Mode) -> Any:
        number = None if self._is_over(match) else self._journal.begin(call, match)
        if number is None:
            return await proceed()
        outcome = await self._recorded(number, call, match, proceed)
        # Any later commit would carry a decision too, so plain code need not wait for its own.
        if mode is not SYNC and call.decisions.keys() & _BY_TIMING and not self._is_over(match):
            await self._writer.commit()
        return outcome.unwrap()

    async def _external(self, call: TrackedCall, match: Match, proceed: Proceed, mode: Mode) -> Any:
        label = label_of(call.name, call.path)
        if not self._is_over(match):
            if why := unstorable([match.shown]):
                self._player.stop(ReplayMismatch(f"{label} was given {why}", call.path))
            with self._writer.under_way(match.safety):
                number = await self._begin(call, match, mode)
                made = (
                    None if number is None else await self._make(number, call, match, proceed, mode)
                )
            if number is not None and made is not None:
                with self._seen_or_not(number, match):
                    is_stored = await mode.settle(self._writer.commit(), label)
                if is_stored and not self._is_over(match):
                    self._check_output(number, call, label)
                    return made.unwrap()
        if self._player.failure is not None:
            raise self._player.failure
        raise await mode.settle(self._writer.unwinding(), label)

    async def _begin(self, call: TrackedCall, match: Match, mode: Mode) -> int | None:
        """The id of the call's entry, or `None` if it may not be made."""
        number, writer, may_begin = self._journal.begin(call, match), self._writer, False
        assert number is not None
        try:
            is_known = match.safety == "idempotent" and writer.holds_lease
            is_known = is_known or await mode.settle(writer.commit(), call.name)
            may_begin = is_known and writer.holds_lease and not self._is_over(match)
        finally:
            if not may_begin:
                self._journal.withdraw(number)
        return number if may_begin else None

    async def _make(
        self, number: int, call: TrackedCall, match: Match, proceed: Proceed, mode: Mode
    ) -> Outcome[Any]:
        """An effect outlasts a cancellation, unless a `Timeout` or a `Race` has dropped it."""
        make = partial(self._recorded, number, call, match, proceed)
        with self._seen_or_not(number, match):
            if match.safety in ("idempotent", "wait"):
                return await make()
            if mode is SYNC:
                with cancelled_only_if(partial(is_dropped, call)):
                    return await make()
            lease = self._writer.lease
            return await LoopCall(make, this_loop()).await_end(
                lambda: 0 if is_dropped(call) or self._writer.is_closed else lease
            )

    async def _recorded(
        self, number: int, call: TrackedCall, match: Match, proceed: Proceed
    ) -> Outcome[Any]:
        """Run the call, and put its outcome in the journal. Only a cancellation is raised."""
        outcome: Outcome[Any] = Outcome()
        try:
            outcome.value = await proceed()
        except BaseException as error:
            if error is not self._player.failure and (match.safety or not self._is_over(match)):
                self._journal.end(number, call, None, error)
            if not isinstance(error, Exception):
                raise
            outcome.error = error
        else:
            if match.safety or not self._is_over(match):
                self._journal.end(number, call, outcome.value, None)
        return outcome

    @contextmanager
    def _seen_or_not(self, number: int, match: Match) -> Iterator[None]:
        try:
            yield
        except BaseException:
            if not self._is_over(match):
                self._journal.unseen(number)
            raise

    def _check_output(self, number: int, call: TrackedCall, label: str) -> None:
        values, rebuild = self._journal.values_of(number), self._player.today.rebuild
        rebuild.unsearched.append(call.module)
        if why := unstorable([values.get("output"), values.get("changed")], rebuild):
            self._player.stop(ReplayMismatch(f"{label} gave {why}", call.path))
