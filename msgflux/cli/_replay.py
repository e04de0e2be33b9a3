"""Replays a tape on the user's own code, and compares what happens with what was recorded."""

import fnmatch
import functools
import importlib
import inspect
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from msgflux.basics.internal import join_path, relative
from msgflux.cli._console import note, say
from msgflux.errors import ArgumentError, ReplayMismatch, TapeError
from msgflux.nn import Module
from msgflux.records import Entry
from msgflux.records.internal import decisions_of, role_of, values_of
from msgflux.replay.internal import check_whole, comparable, fingerprint, fits, root_of, tagged
from msgflux.tape import Tape
from msgflux.tape.internal import log_of
from msgflux.values.internal import REDACTED, describe
from msgflux.views.internal import Parting, in_outcome, partings

# Inside a call with one of these, a replay leaves out what did not decide the outcome.
_SHORTCUTS = {"winner", "failed", "expired", "batch_size"}
_NAME_A_BUILDER = "Name a function that takes no arguments and builds the pipeline."
_AS_OPTIONS = {
    r"allow_redacted=True": "--allow-redacted",
    r"\bentry=": "--nth or --entry",
    r"types=\[(\w+)\]": r"--type package.module:\1",
}


def replay_and_compare(
    tape: Tape,
    target: str,
    *,
    path: str | None,
    nth: int | None,
    external: Sequence[str],
    types: Sequence[str],
    allow_redacted: bool,
) -> bool:
    """Print the verdict, and return whether the outcome is the recorded one."""
    again = Tape(values=True, max_entries=sys.maxsize)
    mismatch = None
    try:
        check_whole(log_of(tape))
        root = root_of(log_of(tape), _chosen(tape, path, nth))
        module, classes = _build(target), [_import(name) for name in types]
        with again:
            tape.replay(
                module, entry=root, external=external, types=classes, allow_redacted=allow_redacted
            )
    except TapeError as error:
        raise TapeError(_with_options(str(error))) from None
    except ReplayMismatch as error:
        mismatch = error
    except (Exception, SystemExit):  # the pipeline's own failure is an outcome like any other
        if not again.entries:
            raise

    ours, theirs = root, again.entries[0]
    merged = [entry for entry in again.entries if "batch_size" in decisions_of(entry)]
    _align(tape, root, again)
    if mismatch is not None:
        say(["The replay left the tape.", f"  {mismatch}"])
        return False
    same = _fits(ours, theirs, "output") or in_outcome(ours, theirs, True) is None
    if same:
        say([f"The outcome is the recorded one: it {_outcome(ours)}"])
        output = values_of(ours).get("output")
        if any(tagged(output, "missing")) or REDACTED in fingerprint(output):
            note("warning: part of the output was redacted or not stored, so was not compared.")
    else:
        say(["The outcome differs.", *_sides(_outcome(ours), _outcome(theirs), "  ")])
    if theirs.error is not None:
        say(f"    at {frame}" for frame in theirs.error.frames)
    if parting := _first_parting(tape, root, again, external):
        place, (where, recorded, replayed) = (
            parting.place(log_of(tape), log_of(again)),
            parting.difference,
        )
        heading = "On the way, they part" if same else "They part"
        say([f"{heading} at {place}", f"  {where}", *_sides(recorded, replayed, "    ")])
    if merged:
        paths = ", ".join(dict.fromkeys(entry.path or "(root)" for entry in merged))
        say([f"Batch steps answered from the tape, and not run: {paths}"])
        say(["  A change to their code or weights does not show here."])
    return same


def _with_options(message: str) -> str:
    for keyword, option in _AS_OPTIONS.items():
        message = re.sub(keyword, option, message)
    return message


def _chosen(tape: Tape, path: str | None, nth: int | None) -> Entry | None:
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


def _import(target: str) -> Any:
    name, _, attribute = target.partition(":")
    if not all(part.isidentifier() for part in (*name.split("."), *attribute.split("."))):
        raise ArgumentError(f"{target!r} is not package.module:attribute, such as app:pipeline.")
    if name.endswith(".py") and os.path.isfile(name):
        raise ArgumentError(f"Leave out the .py: {name.removesuffix('.py')}:{attribute}.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(name))
    except (Exception, SystemExit) as error:
        raise ArgumentError(f"Cannot import {target}: {type(error).__name__}: {error}") from None


def _build(target: str) -> Module:
    found = _import(target)
    if callable(found) and not isinstance(found, Module):
        try:
            found = found()
        except (Exception, SystemExit) as error:
            problem = f"Calling {target} with no arguments raised {type(error).__name__}: {error}"
            fix = f". {_NAME_A_BUILDER}" if _needs_arguments(found) else ""
            raise ArgumentError(problem + fix) from None
    if not isinstance(found, Module):
        kind = type(found).__name__
        raise ArgumentError(f"{target} gives {kind}, not an nn.Module. {_NAME_A_BUILDER}")
    return found


def _needs_arguments(function: Any) -> bool:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        return True
    return False


def _align(tape: Tape, root: Entry, again: Tape) -> None:
    """Remove what differs only because the replay began at `root`, in another process."""
    for entry in again.entries:
        entry.path = join_path(root.path, entry.path) if entry.path else root.path
    again.entries[0].attributes.update(root.attributes)
    for entry in (*tape.entries, *again.entries):
        data = values_of(entry)
        data.update({name: comparable(value) for name, value in data.items()})


def _first_parting(tape: Tape, root: Entry, again: Tape, external: Sequence[str]) -> Parting | None:
    def may_skip_calls(entry: Entry, replayed: Entry) -> bool:
        paths = replayed.path, relative(replayed.path, root.path) or ""
        return (
            role_of(entry) == "external"
            or not _SHORTCUTS.isdisjoint(decisions_of(entry))
            or any(fnmatch.fnmatchcase(path, glob) for glob in external for path in paths)
        )

    part, within = [root], {root.id}
    for entry in tape.entries:
        if entry.parent_id in within:
            within.add(entry.id)
            part.append(entry)
    root.parent_id = None
    for parting in partings(part, again.entries, True, root.path):
        ours, theirs = parting.recorded, parting.actual
        if ours is None:
            expected = False
        elif theirs is None:
            expected = parting.callers is not None and may_skip_calls(*parting.callers)
        else:
            expected = _fits(ours, theirs, "args", "kwargs", "output")
        if not (parting.cancelled or expected):
            return parting
    return None


def _fits(recorded: Entry, actual: Entry, *names: str) -> bool:
    """Whether two calls differ in nothing but what the recording's own policy redacted."""
    ours, theirs = (
        [entry.status, list((entry.error or ())[:2]), *map(values_of(entry).get, names)]
        for entry in (recorded, actual)
    )
    return REDACTED in fingerprint(ours) and fits(ours, theirs)


def _outcome(entry: Entry) -> str:
    if entry.status == "ok":
        return f"returned {describe(values_of(entry).get('output'), 100)}"
    return f"raised {entry.error}" if entry.error else "was cancelled"


def _sides(recorded: str, replayed: str, margin: str) -> list[str]:
    return [f"{margin}recorded: {recorded}", f"{margin}replayed: {replayed}"]
