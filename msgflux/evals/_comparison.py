"""Makes a case of each tape: both sides, and their scores."""

import glob

from msgflux.basics.internal import Json
from msgflux.bridge.internal import run_in_thread
from msgflux.errors import ArgumentError, ReplayMismatch, TapeError, UsageError
from msgflux.evals._case import Case, Role, TapeFolder
from msgflux.evals._scores import NoScore, Score, check_score, score_of
from msgflux.evals._side import Side, cost_of, replayed
from msgflux.nn import Module
from msgflux.records import Entry
from msgflux.records.internal import CallLog, is_open, values_of
from msgflux.replay.internal import (
    Choices,
    Rebuilder,
    ReplayOptions,
    Trial,
    comparable,
    entry_to_replay,
    fingerprint,
)
from msgflux.tape import Tape
from msgflux.tape.internal import log_of
from msgflux.values.internal import VERBATIM, Policy, encode, tagged, text_excerpt

_LONGEST_STOP = 1_000


class Comparison:
    """What the cases of one evaluation share.

    Attributes:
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
        self._choices = choices = Choices(options["external"], options["live"], options["stubs"])
        members = [pair for one in modules for pair in one.named_modules()]
        # A live module stands for its place, since the baseline has another instance there.
        places = [path for path, member in members if member in choices.modules]
        self._options = options | {"live": [*options["live"], *map(glob.escape, places)]}
        self._module, self._baseline, self._score = module, baseline, score
        self._paths, self._names = {path for path, _ in members}, {one.name for _, one in members}
        self._is_unmatched = self.unmatched() is not None
        self._folder, self.lacking_patterns = TapeFolder(), 0

    def unmatched(self) -> ArgumentError | None:
        """The error for a choice that names no call in the modules, or on the tapes so far."""
        try:
            self._choices.check(self._paths, self._names)
        except ArgumentError as error:
            return error
        return None

    async def case(self, tape: Tape) -> Case:
        log = log_of(tape)
        self.lacking_patterns += log.lacks_patterns
        case = Case(
            id=tape.id,
            metadata=log.snapshots.plain(tape.metadata),
            feedback=log.snapshots.plain(tape.feedback),
            _folder=self._folder,
        )
        logs: dict[Role, CallLog] = {"recorded": log}
        try:
            await self._compare(case, tape, logs)
        except (TapeError, NoScore) as stop:
            case.stop = text_excerpt(str(stop), log.policy, _LONGEST_STOP)
        case._files = await run_in_thread(lambda: {r: self._folder.add(logs[r]) for r in logs})
        if self._is_unmatched:  # it may name a module outside the tree, which only some tapes have
            entries = [entry for one in logs.values() for entry in one.entries]
            self._paths.update(entry.path for entry in entries)
            self._names.update(entry.name for entry in entries)
            self._is_unmatched = self.unmatched() is not None
        return case

    async def _compare(self, case: Case, tape: Tape, logs: dict[Role, CallLog]) -> None:
        log = log_of(tape)
        new = await replayed(log, self._module, self._options, Trial())
        logs["new"], case.live_calls = new.log, new.trial.live_calls
        new_root, root = _outermost(new, case), entry_to_replay(log, None)
        if self._baseline is None:
            old, old_root = self._recorded(log, root, new), root
        else:
            shared = {entry.id for entry in new.trial.answered.values()}
            old = await replayed(log, self._baseline, self._options, Trial(shared))
            logs["baseline"], case.baseline_live_calls = old.log, old.trial.live_calls
            old_root = _outermost(old, case, "For the baseline: ")
        case.error, case.baseline_error = _error(new, new_root), _error(old, old_root)
        case.tokens, case.seconds = cost_of(new, new_root, log)
        case.baseline_tokens, case.baseline_seconds = cost_of(old, old_root, log)

        # Equal outputs are scored once, or a judge's own noise would pass for a change.
        same = not (new.failed or old.failed) and (
            old.output is new.output or _is_same(encode(old.output, VERBATIM), new.output)
        )
        score = 0.0 if new.failed else await score_of(self._score, new.output, tape, root)
        if same or old.failed:
            case.baseline = score if same else 0.0
        else:
            case.baseline = await score_of(self._score, old.output, tape, root)
        case.score = score

    def _recorded(self, log: CallLog, root: Entry, new: Side) -> Side:
        """Its output must be as it was: a stand-in might score less, and so favour any change."""
        if is_open(root):
            raise TapeError(f"The recorded call was still {root.status}, so it has no outcome.")
        if root.status != "ok":
            return Side(log, failed=True)
        snapshot, options = values_of(root).get("output"), self._options
        if not new.failed and _is_same(snapshot, new.output, log.policy):
            return Side(log, output=new.output)
        lost = ["missing"] if options["allow_redacted"] else ["missing", "redacted"]
        for tag in (tag for tag in lost if any(tagged(snapshot, tag))):
            raise TapeError(
                f"Part of the recorded output is {tag}, so it cannot be scored. Give the old "
                "module as baseline=, which makes it again."
            )
        rebuild = Rebuilder(log.classes | new.log.classes, options["types"], self._module)
        rebuild.learn(new.output)
        return Side(log, output=rebuild(snapshot))


def _outermost(side: Side, case: Case, prefix: str = "") -> Entry:
    """Raises the side's stop, if it has one."""
    if (stop := side.stop) is None:
        return side.log.entries[0]
    case.path = stop.path if isinstance(stop, ReplayMismatch) else None
    raise NoScore(f"{prefix}{stop}")


def _error(side: Side, root: Entry) -> str | None:
    return str(root.error or root.status) if side.failed else None


def _is_same(snapshot: Json, output: object, policy: Policy = VERBATIM) -> bool:
    if any(tagged(snapshot, "missing")):
        return False
    return fingerprint(comparable(snapshot)) == fingerprint(comparable(encode(output, policy)))
