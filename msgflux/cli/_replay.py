"""Replays a tape on the user's own code, and compares what happens with what was recorded."""

import fnmatch
import sys
from collections.abc import Sequence

from msgflux.basics.internal import join_path, relative
from msgflux.cli._advice import as_options
from msgflux.cli._console import print_lines, print_notice
from msgflux.cli._targets import build_module, import_target
from msgflux.errors import ArgumentError, ReplayMismatch, TapeError
from msgflux.records import Entry
from msgflux.records.internal import decisions_of, role_of, values_of
from msgflux.replay.internal import check_whole, comparable, entry_to_replay, fingerprint, fits
from msgflux.tape import Tape
from msgflux.tape.internal import log_of
from msgflux.values.internal import REDACTED, describe, tagged
from msgflux.views.internal import CallDifference, call_differences, in_outcome

# Inside a call with one of these decisions, a replay leaves out what did not decide the outcome.
_DECISIONS = {"winner", "failed", "expired", "batch_size"}


def replay_and_compare(
    tape: Tape,
    target: str,
    *,
    path: str | None,
    nth: int | None,
    external: Sequence[str],
    live: Sequence[str],
    types: Sequence[str],
    allow_redacted: bool,
) -> bool:
    """Print the verdict, and return whether the outcome is the recorded one."""
    again = Tape(values=True, max_entries=sys.maxsize)
    mismatch = None
    try:
        check_whole(log_of(tape))
        root = entry_to_replay(log_of(tape), _chosen_entry(tape, path, nth))
        module, classes = build_module(target), [import_target(name) for name in types]
        with again:
            tape.replay(
                module,
                entry=root,
                external=external,
                live=live,
                types=classes,
                allow_redacted=allow_redacted,
            )
    except TapeError as error:
        raise TapeError(as_options(str(error))) from None
    except ReplayMismatch as error:
        mismatch = error
    except (Exception, SystemExit) as error:  # the pipeline's own is an outcome like any other
        if isinstance(error, ArgumentError) and not again.entries:
            raise ArgumentError(as_options(str(error))) from None
        if not again.entries:
            raise

    ours, theirs = root, again.entries[0]
    _align(tape, root, again)
    if mismatch is not None:
        print_lines(["The replay left the tape.", f"  {as_options(str(mismatch))}"])
        return False
    same = (
        _equal_but_for_redaction(ours, theirs, "output") or in_outcome(ours, theirs, True) is None
    )
    if same:
        print_lines([f"The outcome is the recorded one: it {_outcome(ours)}"])
        output = values_of(ours).get("output")
        if any(tagged(output, "missing")) or REDACTED in fingerprint(output):
            print_notice(
                "warning: part of the output was redacted or not stored, so was not compared."
            )
    else:
        print_lines(["The outcome differs."])
        print_lines([f"  recorded: {_outcome(ours)}", f"  replayed: {_outcome(theirs)}"])
    if theirs.error is not None:
        print_lines(f"    at {frame}" for frame in theirs.error.frames)
    if found := _first_difference(tape, root, again, external):
        heading = "On the way, they part" if same else "They part"
        place = found.place(log_of(tape), log_of(again))
        print_lines([f"{heading} at {place}", *found.lines("recorded", "replayed")])
    return same


def _chosen_entry(tape: Tape, path: str | None, nth: int | None) -> Entry | None:
    if path is None and nth is None:
        return None
    path = path or ""
    at_path = {entry.id: entry for entry in tape.find(path)}
    # A wrapper shares its step's path, and the two are one call here.
    found = [entry for entry in at_path.values() if entry.parent_id not in at_path]
    if not found:
        paths = list(dict.fromkeys(repr(entry.path) for entry in tape.entries))
        raise ArgumentError(f"No call is at {path!r}. The paths include {', '.join(paths[:10])}.")
    if (nth is None and len(found) > 1) or (nth or 1) > len(found):
        raise ArgumentError(f"Choose a call at {path!r} with --nth, from 1 to {len(found)}.")
    return found[(nth or 1) - 1]


def _align(tape: Tape, root: Entry, again: Tape) -> None:
    """Remove what differs only because the replay began at `root`, in another process."""
    for entry in again.entries:
        entry.path = join_path(root.path, entry.path) if entry.path else root.path
    again.entries[0].attributes.update(root.attributes)
    for entry in (*tape.entries, *again.entries):
        data = values_of(entry)
        data.update({name: comparable(value) for name, value in data.items()})


def _first_difference(
    tape: Tape, root: Entry, again: Tape, external: Sequence[str]
) -> CallDifference | None:
    """The first difference that is not due to how a replay works, or to redaction."""

    def may_skip_calls(entry: Entry, replayed: Entry) -> bool:
        paths = replayed.path, relative(replayed.path, root.path) or ""
        return (
            role_of(entry) == "external"
            or not _DECISIONS.isdisjoint(decisions_of(entry))
            or any(fnmatch.fnmatchcase(path, glob) for glob in external for path in paths)
        )

    subtree, within = [root], {root.id}
    for entry in tape.entries:
        if entry.parent_id in within:
            within.add(entry.id)
            subtree.append(entry)
    root.parent_id = None
    for found in call_differences(subtree, again.entries, values=True, base=root.path):
        ours, theirs = found.recorded, found.actual
        if ours is None:  # a batch's step ran in a context of its own, and now runs in this one
            expected = found.callers is not None and "batch_size" in decisions_of(found.callers[0])
        elif theirs is None:
            expected = found.callers is not None and may_skip_calls(*found.callers)
        else:
            expected = _equal_but_for_redaction(ours, theirs, "args", "kwargs", "output")
        if not (found.cancelled or expected):
            return found
    return None


def _equal_but_for_redaction(recorded: Entry, actual: Entry, *names: str) -> bool:
    """Whether two calls differ in nothing but what either one's policy redacted."""
    ours, theirs = (
        [entry.status, list((entry.error or ())[:2]), *map(values_of(entry).get, names)]
        for entry in (recorded, actual)
    )
    return REDACTED in fingerprint([ours, theirs]) and fits(ours, theirs)


def _outcome(entry: Entry) -> str:
    if entry.status == "ok":
        return f"returned {describe(values_of(entry).get('output'), 100)}"
    return f"raised {entry.error}" if entry.error else "was cancelled"
