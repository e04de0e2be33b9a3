"""One stretch of a run in this process: from its claim until it ends, waits, halts or is left."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from time import monotonic, time_ns
from typing import Any

import anyio

from msgflux.bridge.internal import LoopCall, setting, this_loop
from msgflux.durable import _store as store
from msgflux.durable._activity import Activity
from msgflux.durable._database import Database, Transaction
from msgflux.durable._journal import ROOT, Journal, as_json
from msgflux.durable._recording import Recording, Stubs, unstorable
from msgflux.durable._store import Changes, Claim, Status
from msgflux.durable._waiting import Waiting
from msgflux.durable._writer import Writer
from msgflux.effects.internal import KeySource, unenclosed
from msgflux.errors import JournalError, ReplayMismatch, TapeError
from msgflux.nn import Module
from msgflux.records.internal import durable_run, values_of
from msgflux.replay.internal import Choices, Player, Rebuilder, owner_of
from msgflux.runtime import ExecutionContext, metadata
from msgflux.runtime.internal import intercepting, network_guard, observed_only
from msgflux.values.internal import WHOLE, Policy, encode

MOST_CRASHES = 8
_REST = 0.001  # seconds
_RESTS = 8  # so many quiet pauses in a row show that no task is between two calls
_UNWINDING = 5.0  # seconds that the code gets to unwind


@dataclass
class Pipeline:
    """What all the runs of one `Runs` share.

    Attributes:
        unsaved: By a run's id, the last write of a session that found the database away.
    """

    name: str
    module: Module
    database: Database
    lease: float
    deps: Callable[[Mapping[str, Any]], Iterable[object]] | None
    types: Sequence[Any]
    redact: Policy
    unsaved: dict[str, Callable[[Transaction], None]] = field(default_factory=dict)

    async def save_the_unsaved(self) -> None:
        for id, work in list(self.unsaved.items()):
            await self.database.run(work, id)
            self.unsaved.pop(id, None)

    def rebuilder(self) -> Rebuilder:
        """It knows only the classes that a new process would."""
        return Rebuilder({}, self.types, self.module)


async def go_on(
    pipeline: Pipeline, claim: Claim, claimed_at: float, choices: Choices
) -> Exception | None:
    """Run a session, and store how it ended. Gives any error that failed or halted the run."""
    try:
        if claim.crashes >= MOST_CRASHES:
            raise ReplayMismatch(
                f"{claim.key} was halted, since its process died {claim.crashes} times in a row "
                "without getting further. Find out why, and then resume it."
            )
        session = _Session(pipeline, claim, claimed_at, choices)
    except (ReplayMismatch, TapeError, JournalError) as error:
        stop = error if isinstance(error, ReplayMismatch) else ReplayMismatch(str(error))
        await _leave(pipeline, claim, Changes({}), "halted", encode(stop, WHOLE), ())
        return stop
    return await session.run()


class _Session:
    def __init__(
        self, pipeline: Pipeline, claim: Claim, claimed_at: float, choices: Choices
    ) -> None:
        self._pipeline, self._claim = pipeline, claim
        self._journal = journal = Journal(claim)
        root, self._rebuild = journal.log.by_id[ROOT], pipeline.rebuilder()
        if len(claim.lines) > 1 or root.name != pipeline.module.name:
            owner_of(journal.log, root, pipeline.module)  # which refuses another pipeline
        self._arguments = self._rebuild([values_of(root)["args"], values_of(root)["kwargs"]])
        self._player = player = Player(
            journal.log,
            root,
            pipeline.module,
            self._rebuild,
            choices,
            resume=True,
            durable=True,
            redact=pipeline.redact,
        )
        journal.follow(player)
        self._writer = writer = Writer(
            pipeline.database, claim, pipeline.lease, journal, claimed_at
        )
        self._activity = Activity(writer.wake)
        self._waiting = Waiting(journal, writer, player, self._activity)
        self._code = LoopCall(self._main, this_loop())

    async def run(self) -> Exception | None:
        self._code.start(self._writer.wake)
        status: Status = "running"
        outcome: object = None
        try:
            status, outcome = await self._watch()
        finally:
            with anyio.CancelScope(shield=True):
                error = await self._close(status, outcome)
        return error

    async def _main(self) -> Any:
        """The pipeline, in a context that has nothing of whoever woke it but their observers."""
        pipeline, player, (args, kwargs) = self._pipeline, self._player, self._arguments
        recording = Recording(self._journal, self._writer, player, self._waiting)
        with (
            observed_only(),
            unenclosed(),
            setting(network_guard, None),
            setting(durable_run, self._claim.key.id),
            KeySource(self._claim.seed, {one._key_seed for one in self._journal.log.entries}),
            intercepting(Stubs(recording, player)),
            player.playing(),
            intercepting(recording),
        ):
            deps = () if pipeline.deps is None else list(pipeline.deps(metadata()))
            with ExecutionContext(hooks=[self._activity], deps=deps):
                return await pipeline.module.acall(*args, **dict(kwargs))

    async def _watch(self) -> tuple[Status, object]:
        """Serve the writer until the code ends, all of it waits, or the lease is lost."""
        writer, activity = self._writer, self._activity
        moves, moved_at, rests = activity.moves, monotonic(), 0
        while not (self._code.has_ended or writer.is_closing):
            if moves != activity.moves or writer.effects or writer.reads:
                moves, moved_at, rests = activity.moves, monotonic(), 0
            rests += activity.is_at_rest
            # Code that waits for a waiting call by its own means, such as a lock, never rests.
            is_stuck = self._waiting.entries and monotonic() - moved_at > writer.lease
            if rests > _RESTS or is_stuck:
                return "waiting", None
            await writer.serve(_REST if activity.is_at_rest else math.inf)
        if writer.is_closing:
            return "running", None
        try:
            return "ok", self._code.result()
        except Exception as error:
            return "error", error
        except BaseException as error:  # passed on, it would end each worker that took the run
            return "error", RuntimeError(f"The pipeline raised {type(error).__name__}.")

    async def _close(self, status: Status, outcome: object) -> Exception | None:
        writer, waiting = self._writer, list(self._waiting.entries)
        writer.is_closing = True
        try:
            with anyio.move_on_after(writer.lease):
                while writer.effects:
                    await writer.serve()
            status, outcome = self._verdict(status, outcome)
            if status == "waiting":
                self._journal.mark_waiting(time_ns())
                self._activity.park()
            changes = self._journal.changes()
        finally:
            self._code.cancel()
            writer.close()
        snapshot = None if outcome is None else encode(outcome, WHOLE)
        await _leave(self._pipeline, self._claim, changes, status, snapshot, waiting)
        with anyio.move_on_after(_UNWINDING):
            while not self._code.has_ended:
                await writer.pause()
        return outcome if status in ("error", "halted") and isinstance(outcome, Exception) else None

    def _verdict(self, status: Status, outcome: object) -> tuple[Status, object]:
        """A stop counts even if the code has caught it."""
        if self._player.failure is not None:
            return "halted", self._player.failure
        if status == "ok" and (why := unstorable([encode(outcome, WHOLE)], self._rebuild)):
            return "halted", ReplayMismatch(f"{self._pipeline.module.name} gave {why}")
        return status, outcome


async def _leave(
    pipeline: Pipeline,
    claim: Claim,
    changes: Changes,
    status: Status,
    snapshot: object,
    waiting: Sequence[int],
) -> None:
    outcome = None if snapshot is None else as_json(snapshot)
    work = partial(
        store.leave, claim=claim, changes=changes, status=status, outcome=outcome, waiting=waiting
    )
    try:
        await pipeline.database.run(work, claim.key.id)
    except JournalError as error:
        pipeline.unsaved[claim.key.id] = work
        error.add_note(f"{claim.key} goes on when the database is back.")
        raise
