"""Makes a case of each tape: both sides, and their scores."""

from collections.abc import Iterator

from msgflux.basics.internal import Json
from msgflux.bridge.internal import run_in_thread
from msgflux.errors import ArgumentError, ReplayMismatch, TapeError, UsageError
from msgflux.evals._case import Case, Role, Stopped
from msgflux.evals._scores import Score, check_score, score_of
from msgflux.evals._shelves import TemporaryShelf
from msgflux.evals._side import Side, cost_of, replayed
from msgflux.nn import Module
from msgflux.records import Entry
from msgflux.records.internal import CallLog, external_of, is_open, values_of
from msgflux.replay.internal import (
    Choices,
    Rebuilder,
    ReplayOptions,
    Trial,
    check_whole,
    comparable,
    entry_to_replay,
    fingerprint,
)
from msgflux.tape import Tape
from msgflux.tape.internal import log_of
from msgflux.values.internal import VERBATIM, Policy, encode, tagged, text_excerpt

_LONGEST_STOP = 1_000
_ONCE = "a case makes its effects only once, and for the new module"


class Comparison:
    """What the cases of one evaluation share.

    Attributes:
        unmatched: The error for a choice that names no call in the modules, or on the tapes so far.
        lacking_patterns: How many of the tapes so far were read without their redactor.
    """

    def __init__(
        self, module: Module, baseline: Module | None, score: Score, options: ReplayOptions
    ) -> None:
        modules = [module] if baseline is None else [module, baseline]
        for one in modules:
            if not isinstance(one, Module):
                raise UsageError(f"An evaluation runs module instances, not {one!r}.")
        check_score(score)
        self._module, self._baseline, self._score = module, baseline, score
        self._choices = Choices(options["external"], options["live"], options["stubs"])
        members = [pair for one in modules for pair in one.named_modules()]
        self._options = options | {"live": [*options["live"], *self._counterparts(members)]}
        self._paths, self._names = {path for path, _ in members}, {one.name for _, one in members}
        self._shelf, self.lacking_patterns = TemporaryShelf(), 0
        self.unmatched = self._check_choices()

    def _counterparts(self, members: list[tuple[str, Module]]) -> Iterator[Module]:
        """A model in `live` stands for that at its path in the other pipeline too."""
        reads = [(path, one) for path, one in members if one.external and one.idempotent]
        paths = {path for path, one in reads if self._choices.is_live([], one)}
        return (one for path, one in reads if path in paths)

    def _check_choices(self) -> ArgumentError | None:
        try:
            self._choices.check(self._paths, self._names)
        except ArgumentError as error:
            return error
        return None

    def _note_calls(self, log: CallLog) -> None:
        """A choice may name a module outside the tree, which only some tapes have."""
        if self.unmatched is not None:
            self._paths.update(entry.path for entry in log.entries)
            self._names.update(entry.name for entry in log.entries)
            self.unmatched = self._check_choices()

    async def case(self, tape: Tape) -> Case:
        log = log_of(tape)
        self.lacking_patterns += log.lacks_patterns
        self._note_calls(log)
        case = Case(
            id=tape.id,
            metadata=log.snapshots.plain(tape.metadata),
            feedback=log.snapshots.plain(tape.feedback),
            _shelf=self._shelf,
        )
        logs: dict[Role, CallLog] = {"recorded": log, "new": CallLog(values=True)}
        try:
            await self._score_sides(case, tape, *await self._sides(case, log, logs))
        except (Stopped, TapeError) as stop:
            case.stop = text_excerpt(str(stop), log.policy, _LONGEST_STOP)
            case.cause, case.path = (
                (stop.cause, stop.path) if isinstance(stop, Stopped) else ("tape", None)
            )
        case._files = await run_in_thread(lambda: {r: self._shelf.add(logs[r]) for r in logs})
        return case

    async def _sides(
        self, case: Case, log: CallLog, logs: dict[Role, CallLog]
    ) -> tuple[Side, Side]:
        """The new one and the baseline. Both make afresh each call that they do not share."""

        async def run(module: Module, role: Role, trial: Trial) -> Side:
            side = await replayed(log, module, self._options, trial)
            logs[role] = side.log
            self._note_calls(side.log)
            if role == "new":
                case.live_calls += trial.live_calls
            else:
                case.baseline_live_calls += trial.live_calls
            if isinstance(side.stop, ReplayMismatch):
                raise Stopped("call" if role == "new" else "baseline", side.stop, side.stop.path)
            if side.stop is not None:
                raise Stopped("tape" if role == "new" else "baseline", side.stop)
            return side

        check_whole(log)
        if is_open(root := entry_to_replay(log, None)):
            raise TapeError(
                f"The recorded call was still {root.status}, so it has no outcome. A durable run "
                "gets another tape when it goes on: leave out those with this status."
            )
        # A misspelt stub must not let through the very effect that it was meant for.
        doubt = None if self.unmatched is None else str(self.unmatched).rstrip(".")
        new = await run(self._module, "new", Trial(None, doubt))
        if self._baseline is None:
            return new, self._recorded(log, root, new)
        old = await run(self._baseline, "baseline", Trial(new.trial.used, _ONCE))
        _check_baseline(old, root)
        if not new.trial.spared <= old.trial.used:
            against_effects = _ONCE if new.trial.live_calls else doubt
            new = await run(self._module, "new", Trial(old.trial.used, against_effects))
        return new, old

    async def _score_sides(self, case: Case, tape: Tape, new: Side, old: Side) -> None:
        log = log_of(tape)
        case.error, case.baseline_error = new.error, old.error
        case.tokens, case.seconds = cost_of(new, log)
        case.baseline_tokens, case.baseline_seconds = cost_of(old, log)

        async def score(side: Side) -> float:
            return 0.0 if side.error else await score_of(self._score, side.output, tape)

        # Equal outputs are scored once, or a judge's own noise would pass for a change.
        same = not (new.error or old.error) and (
            old.output is new.output or _is_same(encode(old.output, VERBATIM), new.output)
        )
        first = await score(new)
        case.score, case.baseline = first, first if same else await score(old)

    def _recorded(self, log: CallLog, root: Entry, new: Side) -> Side:
        """Its output must be as it was: a stand-in might score less, and so favour any change."""
        if root.status != "ok":
            return Side(log)
        snapshot, allows = values_of(root).get("output"), self._options["allow_redacted"]
        if not new.error and _is_same(snapshot, new.output, log.policy if allows else VERBATIM):
            return Side(log, output=new.output)
        for tag in ["missing"] if allows else ["missing", "redacted"]:
            if any(tagged(snapshot, tag)):
                raise TapeError(
                    f"Part of the recorded output is {tag}, so it cannot be scored. Give the old "
                    "module as baseline=, which makes it again."
                )
        rebuild = Rebuilder(log.classes | new.log.classes, self._options["types"], self._module)
        rebuild.learn(new.output)
        return Side(log, output=rebuild(snapshot))


def _check_baseline(old: Side, recorded: Entry) -> None:
    """If its model is down or retired, any change would look better."""
    if old.root.error is None or (recorded.error and recorded.error.type == old.root.error.type):
        return
    for entry in old.log.entries:
        if entry.error and external_of(entry) and entry.id not in old.trial.answered:
            why = f"{entry.name} at {entry.path!r} now fails, which it did not when it was recorded"
            raise Stopped("baseline", f"{why}: {entry.error}", entry.path)


def _is_same(snapshot: Json, output: object, policy: Policy = VERBATIM) -> bool:
    if any(tagged(snapshot, "missing")):
        return False
    return fingerprint(comparable(snapshot)) == fingerprint(comparable(encode(output, policy)))
