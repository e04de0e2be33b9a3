"""A session's questions and timers. Each blocks where it is, until the whole run is put aside."""

import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import anyio
from pydantic import ValidationError

from msgflux.durable import _store as store
from msgflux.durable._activity import Activity
from msgflux.durable._journal import Journal, as_json
from msgflux.durable._writer import Writer
from msgflux.errors import ReplayMismatch, TapeError, UsageError
from msgflux.nn import Race
from msgflux.replay.internal import Player
from msgflux.runtime.internal import TrackedCall


class Given(NamedTuple):
    """A question's data, or a reply. Either may be `None`."""

    value: Any


class Waiting:
    """The waits of one session.

    Attributes:
        entries: The ids of the entries whose calls are waiting now.
    """

    def __init__(
        self, journal: Journal, writer: Writer, player: Player, activity: Activity
    ) -> None:
        self.entries: set[int] = set()
        self._journal, self._writer, self._player, self._activity = (
            journal,
            writer,
            player,
            activity,
        )

    async def wait(
        self,
        call: TrackedCall,
        question: Given | None,
        seconds: float | None,
        validate: Callable[[object], object] = lambda reply: reply,
    ) -> Given | None:
        """The reply to a question, or `None` once the seconds have passed since it first waited.

        A reply that does not fit is taken back, so that another can be given.
        """
        match, writer = self._player.matcher.matches[call.id], self._writer
        if match.above is not None and match.above.outside:
            raise UsageError(
                f"{call.name} cannot wait inside {match.above.name}, since an external call would "
                "then be under way for days. Wait first, or wrap that call in Approve."
            )
        if _holds_up_a_stagger(call):
            why = (
                f"{call.name} would wait in a Race that has a stagger, whose next branch would "
                "never start. Leave the stagger out, and begin that branch with Sleep."
            )
            self._player.stop(ReplayMismatch(why, call.path))
        number = self._journal.id_of(match)
        data = None if question is None else as_json(self._journal.log.snapshots.of(question.value))
        look = partial(
            store.wait, claim=writer.claim, call=number, path=call.path, data=data, seconds=seconds
        )
        while not writer.is_closing and (found := await writer.patiently(look)) is not None:
            reply, left = found
            if reply is not None:
                try:
                    return Given(validate(self._rebuilt(call, reply)))
                except ValidationError:
                    await writer.patiently(
                        partial(store.take_back, claim=writer.claim, call=number)
                    )
                    continue
            if left is not None and left <= 0:
                return None
            await self._rest(call, number, math.inf if left is None else left)
        if not writer.is_closing:
            writer.lose()
        raise await writer.unwinding()

    async def _rest(self, call: TrackedCall, number: int, seconds: float) -> None:
        self.entries.add(number)
        self._activity.set_waiting(call, True)
        try:
            with anyio.move_on_after(seconds):
                raise await self._writer.unwinding()
        finally:
            self.entries.discard(number)
            self._activity.set_waiting(call, False)

    def _rebuilt(self, call: TrackedCall, reply: str) -> Any:
        rebuild = self._player.today.rebuild
        rebuild.unsearched.append(call.module)
        try:
            return rebuild(json.loads(reply))
        except TapeError as error:
            self._player.stop(ReplayMismatch(f"A reply cannot be read. {error}", call.path))


def _holds_up_a_stagger(call: TrackedCall) -> bool:
    """Whether it is in a branch, other than the last, of a `Race` that starts them one by one."""
    while (caller := call.caller) is not None:
        race, position = caller.module, call.position
        is_staggered = isinstance(race, Race) and race.stagger
        if is_staggered and position and position.label != len(race.branches) - 1:
            return True
        call = caller
    return False
