"""What becomes of each call in a replay or a resume. docs/reference/replay.md has the table."""

from typing import Literal

from msgflux.nn import Module
from msgflux.nn.internal import hook_names, settings_of
from msgflux.records import Entry
from msgflux.records.internal import CallLog, decisions_of, is_open, position_of, values_of
from msgflux.replay import _stops as stops
from msgflux.replay._history import CUT_OFF, History, Today
from msgflux.replay._inputs import comparable, fits
from msgflux.replay._matching import Match
from msgflux.replay._outlived import was_outlived
from msgflux.replay._recorded import ANYWHERE, RecordedCalls
from msgflux.replay._stops import Stop
from msgflux.replay._unused import Unused
from msgflux.runtime.internal import Decisions
from msgflux.values.internal import encode, tagged

# "wait" is for a call that was cancelled: whatever did that should do it again.
Verdict = Literal["answer", "wait", "run"] | Stop

# For a flow module that the tape has no entry of: wait for nothing, and add no attempts.
_UNRECORDED: Decisions = {"attempts": 1}


class Policy:
    """What the two have in common. It takes no account of `live=` and `stubs=` in a stop."""

    def __init__(
        self,
        log: CallLog,
        history: History,
        today: Today,
        recorded: RecordedCalls,
        unused: Unused,
        allow_redacted: bool,
    ) -> None:
        self._log, self._history, self._today = log, history, today
        self._recorded, self._unused, self._allow_redacted = recorded, unused, allow_redacted

    def verdict(self, match: Match, module: Module) -> Verdict:
        raise NotImplementedError

    def after_waiting(self, match: Match, entry: Entry) -> Verdict:
        """For a call that nothing has cancelled this time."""
        raise NotImplementedError

    def on_return(self, match: Match) -> Verdict:
        return "run"

    def decisions(self, match: Match) -> Decisions | None:
        """What timing decided, if the call is to follow that."""
        raise NotImplementedError

    def is_offline(self, match: Match) -> bool:
        raise NotImplementedError

    def _as_recorded(self, match: Match, entry: Entry) -> Verdict:
        # A position, unlike an attribute, passes to another step when one is added or removed.
        if match.path.rpartition(".")[2].isdigit() and not fits(entry.name, match.name):
            return stops.another_step(match, entry)
        if entry.status in CUT_OFF:
            return "wait"
        return stops.incomplete(match, entry) or "answer"

    def _was_cancelled(self, match: Match) -> bool:
        entry = match.entry
        if entry is None or entry is self._history.root or not match.is_equal:
            return False
        return entry.status in CUT_OFF


class Replaying(Policy):
    """Nothing reaches outside."""

    def verdict(self, match: Match, module: Module) -> Verdict:
        entry = match.entry
        if match.safety is None:
            if entry is None or match.outside or not self._was_cancelled(match):
                return "run"
            return "run" if self._history.was_cut_off(entry) or self._has_live(entry) else "wait"
        if entry is None:
            return self._unanswered(match)
        trial = self._today.choices.trial
        if match.is_live_read and trial is not None and trial.wants_afresh(entry):
            return stops.afresh(match)
        recorded, settings = values_of(entry).get("settings"), settings_of(module)
        if recorded is None or settings is None:
            if match.is_live_read:
                return "run"
        else:
            then, now = comparable(recorded), comparable(encode(settings, self._log.policy))
            if not fits(then, now):
                return stops.other_settings(match, then, now)
        hooks = () if entry._external is None else entry._external.hooks
        if gone := [hook for hook in hooks if hook not in hook_names(module)]:
            return stops.hook_is_gone(match, gone[0])
        verdict = self._as_recorded(match, entry)
        is_the_end = verdict == "wait" and (match.is_live_read or self._history.was_cut_off(entry))
        return self.after_waiting(match, entry) if is_the_end else verdict

    def after_waiting(self, match: Match, entry: Entry) -> Verdict:
        return stops.not_cancelled(match, entry)

    def decisions(self, match: Match) -> Decisions | None:
        if match.outside:
            return None
        if match.entry is None:
            return _UNRECORDED
        decisions = decisions_of(match.entry)
        # A live call may well be in time where the recorded one was not.
        return None if "expired" in decisions and self._has_live(match.entry) else decisions

    def is_offline(self, match: Match) -> bool:
        return not (match.live or match.outside)

    def _has_live(self, entry: Entry) -> bool:
        today = self._today
        return today.choices.has_live and any(map(today.is_live, self._history.inside(entry)))

    def _unanswered(self, match: Match) -> Stop:
        recorded = self._recorded
        other = recorded.next_left(*match.group)
        other = other or next(iter(recorded.untaken(ANYWHERE, match.key)), None)
        if other is None:
            return stops.unrecorded(match, ever=recorded.first(match.key) is not None)
        return Stop(stops.other_inputs(match, other, self._today.choices.trial is None).error)


class Resuming(Policy):
    """What is not settled really runs, unless that might repeat an effect."""

    def verdict(self, match: Match, module: Module) -> Verdict:
        entry = match.entry
        if entry is None:
            return "run" if match.safety is None else self._unanswered(match)
        if not self._history.is_settled(entry):
            return self.after_waiting(match, entry)
        if match.safety is None:
            return "wait" if self._was_cancelled(match) and not match.outside else "run"
        if match.safety == "idempotent" and entry.status == "ok" and self._lacks_output(entry):
            return "run"
        return self._as_recorded(match, entry)

    def after_waiting(self, match: Match, entry: Entry) -> Verdict:
        history = self._history
        failed_inside = any(one.status != "ok" for one in history.children.get(entry.id, ()))
        is_innermost = match.safety is not None or not failed_inside
        if history.fates[entry.id] == "compensated" and is_innermost:
            return stops.compensated(match, history.compensations(entry))
        if entry.status == "cancelled" and "output" in values_of(entry):
            return "answer"  # a durable run let it finish
        external = history.externals.get(entry.id)
        if external is not None and external.had_effect and external.safety == "effect":
            if external.ending == "succeeded" and entry.status == "error":
                return stops.raised_afterwards(match)
            return stops.in_doubt(match, entry)
        return self._new_call(match)

    def on_return(self, match: Match) -> Verdict:
        is_outermost = match.above is not None and match.above.above is None
        entry = self._history.root if is_outermost else match.entry
        unused = [] if entry is None else self._unused.within(entry)
        left = [one for one in unused if not self._today.is_live(one)]
        return stops.leaves_unused(match, left) if left else "run"

    def decisions(self, match: Match) -> Decisions | None:
        one: Match | None = match
        while one is not None and one.entry is None:
            one = one.above
        if match.outside or one is None or one.entry is None:
            return None
        if not self._history.is_settled(one.entry):
            return None
        return decisions_of(one.entry) if one is match else _UNRECORDED

    def is_offline(self, match: Match) -> bool:
        had_run = match.entry is not None or match.was_external
        return had_run and not (match.live or match.outside)

    def _lacks_output(self, entry: Entry) -> bool:
        output = values_of(entry).get("output")
        tags = ("missing",) if self._allow_redacted else ("missing", "redacted")
        return any(any(tagged(output, tag)) for tag in tags)

    def _unanswered(self, match: Match) -> Verdict:
        history, unused, is_effect = self._history, self._unused, match.safety != "idempotent"
        if moved := [one for one in unused.moved(match) if history.had_effect(one)]:
            return stops.repeats(match, moved)
        if is_effect and match.is_ambiguous and match.safety != "wait":  # to ask does no harm
            return stops.ambiguous(match)
        other = self._recorded.next_left(*match.group, besides=unused.aside)
        if other is None or not (fits(other.name, match.name) or history.had_effect(other)):
            left = unused.at_place_of(match) if is_effect else []
            if left:
                return stops.other_inputs(match, left[0])._replace(about=left)
            return self._new_call(match)
        if is_effect or history.had_effect(other) or history.effect_came_after(other):
            return stops.other_inputs(match, other)
        unused.excuse(other, "replaced")
        return "run"

    def _new_call(self, match: Match) -> Verdict:
        if match.safety in (None, "idempotent"):
            return "run"
        above = match.above
        while above is not None:
            if above.entry is not None and was_outlived(above.entry, self._history, self._today):
                return stops.outlived(match, above.entry)
            above = above.above
        passed = self._unused.before(match)
        return stops.passes_by(match, passed) if passed else "run"


class Durable(Resuming):
    """A resume from a journal, in which calls may still be running or waiting."""

    def decisions(self, match: Match) -> Decisions | None:
        """A branch that has won its `Race` by a delta stays the winner, whoever listens now."""
        if match.entry is not None and is_open(match.entry) and not match.outside:
            inside = self._history.children.get(match.entry.id, ())
            branches = [one for one in inside if position_of(one) == "alternative"]
            left = [one._position.label for one in branches if one._position and is_open(one)]
            if len(left) == 1 and any(one.status == "cancelled" for one in branches):
                return {"winner": int(left[0])}
        return super().decisions(match)

    def is_offline(self, match: Match) -> bool:
        """Any call may have to run again."""
        return not (match.live or match.outside)
