"""`msgflux eval`: the user's pipeline on a folder's tapes."""

import itertools
import json
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

from msgflux.cli._advice import as_options
from msgflux.cli._console import print_lines, print_notice
from msgflux.cli._search import Selection
from msgflux.cli._targets import build_module, import_target
from msgflux.errors import ArgumentError, MsgfluxError
from msgflux.evals import Report, evaluate
from msgflux.evals.internal import as_json, check_target, lines_of
from msgflux.store.internal import Catalog, Query
from msgflux.views.internal import counted


def evaluate_folder(
    folder: str, target: str, selection: Selection, *, output: str | None, **options: Any
) -> bool:
    """Print the report, and return whether the change passes."""
    is_json, is_strict = options.pop("as_json"), options.pop("strict")
    unread: list[str] = []
    if output is not None:
        check_target(output)  # before any call is paid for
        if Path(output).resolve().is_relative_to(Path(folder).resolve()):
            raise ArgumentError(
                f"In {folder}, a report's tapes would pass for requests. Give -o another folder."
            )
    with redirect_stdout(sys.stderr):  # what the user's code prints is no part of the report
        report = _evaluated(folder, target, selection, unread.append, **options)
    if unread:
        report.notes.append(f"{counted(len(unread), 'file')} could not be read whole. {unread[0]}")
    try:
        if is_json:
            print_lines(json.dumps(as_json(report), indent=2).split("\n"))
        else:
            print_lines(lines_of(report, partial(as_options, has_stubs=True)))
    finally:  # a closed pipe must not lose what the live calls gave
        if output is not None:
            report.save(output)
            print_notice(f"wrote {output}")
    is_worse = report.verdict == "worse" or (is_strict and report.worse)
    return not (is_worse or report.stopped or unread)


def _evaluated(
    folder: str,
    target: str,
    selection: Selection,
    notify: Callable[[str], None],
    *,
    score: str,
    stubs: Sequence[str],
    baseline: str | None,
    jobs: int,
    types: Sequence[str],
    redact: str | None,
    **options: Any,
) -> Report:
    catalog = Catalog(folder, notify, None if redact is None else import_target(redact))
    query = Query(**selection.filters)
    # A durable run that waits has no outcome yet, and gets another tape when it goes on.
    ended = (
        one for one in catalog.search(query) if query.status or one.summary.status != "waiting"
    )
    found = [*itertools.islice(ended, selection.limit)]
    if not found:
        raise selection.none_in(f"{folder} itself")
    module, old = build_module(target), None if baseline is None else build_module(baseline)
    options |= {"stubs": dict(map(_stub, stubs)), "types": [*map(import_target, types)]}
    try:
        tapes = catalog.tapes(found)
        return evaluate(module, tapes, import_target(score), baseline=old, limit=jobs, **options)
    except MsgfluxError as error:
        raise ArgumentError(as_options(str(error), has_stubs=True)) from None


def _stub(given: str) -> tuple[str, Any]:
    glob, equals, target = given.rpartition("=")
    if not equals or not callable(function := import_target(target)):
        raise ArgumentError(
            f"--stub takes GLOB=package.module:function, as in '*.refund=app:fake', not {given}."
        )
    return glob, function
