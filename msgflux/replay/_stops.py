"""Why a replay or a resume stops, and the ways on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgflux.basics.internal import Json, shorten
from msgflux.effects.internal import label_of
from msgflux.errors import ReplayMismatch, TapeError
from msgflux.records import Entry
from msgflux.records.internal import values_of
from msgflux.replay._inputs import inputs_of
from msgflux.replay._matching import Match
from msgflux.values.internal import Decoder, Snapshots, describe, first_difference, tagged


class Unanswerable(ReplayMismatch, TapeError):
    """A stop whose cause is what the tape lacks."""


class Stop(NamedTuple):
    """An objection to a call.

    Attributes:
        about: The recorded calls that the run would go on without, were the objection overruled.
        may_lapse: Whether another task may yet use those.
        passes: Whether the call would only pass those by, and not take their place.
    """

    error: ReplayMismatch
    about: Sequence[Entry] = ()
    may_lapse: bool = False
    passes: bool = False


def _stop(match: Match, why: str, about: Sequence[Entry] = ()) -> Stop:
    path = match.path
    ways_on = (
        f"Pass live=[{path!r}] to really make the call, or stubs={{{path!r}: ...}} to answer it"
    )
    return Stop(
        ReplayMismatch(f"{match.name} at {path!r} {why}. {ways_on}.", path), about, bool(about)
    )


def unrecorded(match: Match, ever: bool) -> Stop:
    lack = "no more calls there" if ever else "no call there"
    return _stop(match, f"was called, but the tape has {lack}, so the code takes another course")


def other_inputs(match: Match, entry: Entry, is_surprising: bool = True) -> Stop:
    if (stop := incomplete(match, entry)) is not None:
        return Stop(stop.error, [entry], may_lapse=True)
    recorded, inputs = (inputs_of(_redacted(match, one)) for one in (values_of(entry), match.shown))
    names = [spec.name for spec in entry.inputs][: len(recorded["args"])]
    difference = first_difference(recorded["kwargs"], inputs["kwargs"], "kwargs")
    if len(names) != len(inputs["args"]):
        difference = first_difference(recorded["args"], inputs["args"], "args") or difference
    else:
        differences = map(first_difference, recorded["args"], inputs["args"], names)
        difference = next(filter(None, differences), difference)
    unshown = f"{'a secret, ' if match.redact else ''}a response's headers or an array's layout"
    why = f"was called with other inputs than the tape has: {difference or unshown}"
    if is_surprising:
        why += (
            ". If they depend on a clock, a random number or a cache, read that through an "
            "external module, and take a key from mf.idempotency_key()"
        )
    return _stop(match, why, [entry])


def other_settings(match: Match, recorded: Json, actual: Json) -> Stop:
    difference = first_difference(recorded, actual, "settings")
    return _stop(match, f"has other settings than the tape has: {difference}")


def afresh(match: Match) -> Stop:
    """It is live, so this only lets a stub answer it, as one did for the other side."""
    return _stop(match, "must be made afresh")


def no_effects(match: Match, why: str) -> ReplayMismatch:
    return ReplayMismatch(
        f"{match.name} at {match.path!r} would have an effect, but {why}. Pass "
        f"stubs={{{match.path!r}: ...}} to answer it.",
        match.path,
    )


def hook_is_gone(match: Match, hook: str) -> Stop:
    return _stop(
        match, f"no longer has the hook {hook}, which changed or refused the recorded call"
    )


def another_step(match: Match, entry: Entry) -> Stop:
    why = f"was called, but the tape has {entry.name} there. If it was only renamed, set its `name`"
    return _stop(match, why)


def not_cancelled(match: Match, entry: Entry) -> Stop:
    why = (
        f"was cancelled after {entry.duration_ns / 1e9:.3f} s, so the tape has no result for it, "
        "and nothing has cancelled it now"
    )
    return _stop(match, why)


def in_doubt(match: Match, entry: Entry) -> Stop:
    ended = f"raised {entry.error.type}" if entry.error else "was cut off"
    why = (
        f"is in doubt: it began{_with_inputs(match)} and then {ended}, so it may have had its "
        "effect. Find out whether it did, or mark it idempotent if it is safe to make twice"
    )
    return _stop(match, why)


def raised_afterwards(match: Match) -> Stop:
    return _stop(match, "had its effect, but then raised, so the tape has no result for it")


def compensated(match: Match, later: Sequence[Entry]) -> Stop:
    why = (
        f"failed, and the run then called {_label(later[0])} while it handled that error, which "
        "may have undone the steps before. If so, start a new run"
        if later
        else "failed, and the run then made calls that may have undone the steps before"
    )
    return _stop(match, why, later)._replace(may_lapse=False, passes=True)


def repeats(match: Match, unused: Sequence[Entry]) -> Stop:
    first = unused[0]
    ended = "succeeded" if first.status == "ok" else "began"
    place = "as another branch or item" if first.path == match.path else f"at {first.path!r}"
    why = f"already {ended} with these inputs {place}, so its effect would be repeated"
    return _stop(match, why, unused)


def ambiguous(match: Match) -> Stop:
    why = (
        "may already have had its effect: the tape cannot tell it from a call that it has just "
        "answered, which had other secrets or another module of that name"
    )
    return _stop(match, why)


def outlived(match: Match, caller: Entry) -> Stop:
    why = (
        f"is in doubt: a task or a thread of {_label(caller)} ran on, unseen by the tape, and may "
        f"have made this call{_with_inputs(match)}. A call should wait for the work that it starts,"
        " or start it in a fresh contextvars.Context(). Find out whether this one was made"
    )
    return _stop(match, why)


def passes_by(match: Match, unused: Sequence[Entry]) -> Stop:
    why = (
        f"would have a new effect, but the code has passed by that of {_label(unused[0])} on the "
        "tape, so it takes another course than it did"
    )
    return _stop(match, why, unused)._replace(passes=True)


def leaves_unused(match: Match, unused: Sequence[Entry]) -> Stop:
    path = unused[0].path
    message = (
        f"{label_of(match.name, match.path)} returned without calling {_label(unused[0])}, whose "
        "effect is on the tape, so the code takes another course than it did. Pass "
        f"live=[{path!r}] to go on without it."
    )
    return Stop(ReplayMismatch(message, path), unused, may_lapse=True, passes=True)


def incomplete(match: Match, entry: Entry) -> Stop | None:
    values = values_of(entry)
    needed: Json = [inputs_of(values), values.get("output"), values.get("error")]
    if (why := lack_in(needed, f"The call of {entry.name} at {match.path!r}")) is None:
        return None
    way_on = f"Until then, pass stubs={{{match.path!r}: ...}} to answer it."
    return Stop(Unanswerable(f"{why} {way_on}", match.path))


def lack_in(snapshot: Json, what: str) -> str | None:
    for part in tagged(snapshot, "missing"):
        return (
            f"{what} cannot be replayed: the {part.get('type')} in it was not recorded "
            f"({part.get('reason')}). Use values that a tape can store from now on."
        )
    return None


def after_redacted(match: Match, source: str) -> ReplayMismatch:
    return Unanswerable(
        f"{match.name} at {match.path!r} would really be called with what may depend on the "
        f"'[redacted]' that {source} gave from the tape. Have the resume get it again, by marking "
        "a call idempotent or giving metadata in a context around it, or pass allow_redacted=True.",
        match.path,
    )


def redacted_result(source: str) -> ReplayMismatch:
    return Unanswerable(
        f"The result holds the '[redacted]' that {source} gave from the tape, in place of the "
        "real value. Pass allow_redacted=True to get it so."
    )


def changes_its_arguments(root: Entry) -> ReplayMismatch:
    """A tape has the arguments as an override passed them on, and a replay runs that again."""
    return Unanswerable(
        f"{root.name} changes its arguments in its own __call__ or acall, so the tape lacks the "
        "ones that it was given. Change them in a pre-hook, and record again."
    )


def goes_online(match: Match, what: str, resume: bool) -> ReplayMismatch:
    fix = f"Set `external = True` on {match.name}, so that the tape answers it"
    if resume and (match.entry is None or match.entry.status != "ok"):  # it would run again
        fix = "The tape does not show whether the recorded run did that. If so, leave it out"
    return ReplayMismatch(
        f"{label_of(match.name, match.path)} tried to {what} outside any external call, which "
        f"would repeat whatever that did. {fix}, or pass live=[{match.path!r}] to let it.",
        match.path,
    )


def too_late(match: Match) -> ReplayMismatch:
    return ReplayMismatch(
        f"{label_of(match.name, match.path)} was called by a task or a thread that has outlived "
        "its replay. Wait for that work before the module returns.",
        match.path,
    )


def lacks_metadata(key: str) -> ReplayMismatch:
    return Unanswerable(
        f"The code reads the metadata's {key!r}, which the tape could not store. Give it again, in "
        "an mf.ExecutionContext around this call."
    )


def _with_inputs(match: Match) -> str:
    """So that the reader can tell which of many calls at one path it is."""
    shown = _redacted(match, match.shown)
    given = [describe(one, 60) for one in shown["args"]]
    given += [f"{name}={describe(one, 60)}" for name, one in shown["kwargs"]]
    return f" with ({shorten(', '.join(given), 200)})" if given else ""


def _redacted(match: Match, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    if match.redact is None:
        return arguments
    args, kwargs = Decoder({})([arguments["args"], arguments["kwargs"]])
    return Snapshots(match.redact, {}).arguments(match.names, tuple(args), dict(kwargs))


def _label(entry: Entry) -> str:
    return label_of(entry.name, entry.path)
