"""`evaluate` and `aevaluate`."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from typing import Any

from tqdm import tqdm

from msgflux.basics.internal import count, flag
from msgflux.bridge.internal import refuse_to_stall, run_in_thread, run_on_loop, setting
from msgflux.errors import ArgumentError, UsageError
from msgflux.evals._case import Case
from msgflux.evals._comparison import Comparison
from msgflux.evals._report import Report
from msgflux.evals._scores import Score
from msgflux.nn import Module
from msgflux.nn.internal import fan_out
from msgflux.replay.internal import ReplayOptions, in_evaluation
from msgflux.tape import Tape
from msgflux.views.internal import counted

_END: Any = object()


def evaluate(
    module: Module,
    tapes: Iterable[Tape],
    score: Score,
    *,
    live: Iterable[str | Module] = (),
    stubs: Mapping[str, Callable[..., Any]] | None = None,
    baseline: Module | None = None,
    limit: int = 8,
    progress: bool = True,
    external: Iterable[str] = (),
    types: Iterable[Any] = (),
    allow_redacted: bool = False,
) -> Report:
    """Replay each tape on today's module, and compare its score with that of the recorded output.

    External calls are answered from the tape wherever it has an equal one. A call that it cannot
    answer is made if it is in `live`, and otherwise stops its case.

    Args:
        module: The pipeline, with the change to try. It is run through `acall`.
        tapes: Recorded with `values=True`. They are read as they are needed.
        score: Given an output and the recorded tape, gives a number or a bool, where more is
            better. It may be async, or a module. An `Agent` gets one prompt, with the request, the
            output and the feedback. A run that raised scores 0.
        live: Globs or modules whose calls are really made where the tape cannot answer them,
            such as `["*.model"]`. An effect runs only if one matches that very call.
        stubs: By glob, functions that answer such calls instead.
        baseline: The old module. Its answers are then the baseline, with the calls that
            went live made afresh for it too. Give it whenever feedback has chosen the tapes.
        limit: How many cases run at once.
        progress: Whether to draw a bar, if standard error is a terminal.
        external: As in [`Tape.replay`][msgflux.Tape.replay].
        types: As in `Tape.replay`.
        allow_redacted: As in `Tape.replay`.

    Raises:
        ArgumentError: There are no tapes, or a glob matches no call.
    """
    refuse_to_stall("evaluate", "await aevaluate(...)")
    run = partial(aevaluate, module, tapes, score, live=live, stubs=stubs, baseline=baseline)
    run = partial(run, external=external, types=types, allow_redacted=allow_redacted)
    return run_on_loop(partial(run, limit=limit, progress=progress), "evaluate")


async def aevaluate(
    module: Module,
    tapes: Iterable[Tape],
    score: Score,
    *,
    live: Iterable[str | Module] = (),
    stubs: Mapping[str, Callable[..., Any]] | None = None,
    baseline: Module | None = None,
    limit: int = 8,
    progress: bool = True,
    external: Iterable[str] = (),
    types: Iterable[Any] = (),
    allow_redacted: bool = False,
) -> Report:
    """`evaluate`, for async code."""
    limit, hidden = count("limit", limit), None if flag("progress", progress) else True
    if not isinstance(tapes, Iterable) or isinstance(tapes, str | os.PathLike):
        raise _not_tapes(tapes)
    options = ReplayOptions(
        live=_kept(live),
        stubs=stubs,
        external=_kept(external),
        types=_kept(types),
        allow_redacted=allow_redacted,
    )
    comparison = Comparison(module, baseline, score, options)
    total = len(tapes) if isinstance(tapes, Sized) else None
    with setting(in_evaluation, True), tqdm(total=total, unit=" tapes", disable=hidden) as bar:

        async def run(_: object, tape: Tape) -> Case:
            case = await comparison.case(tape)
            bar.update()
            return case

        cases = await fan_out("tape", run, _read(iter(tapes)), limit=limit)
    if not cases:
        raise ArgumentError(
            "There are no tapes to evaluate. Check the folder and the search's filters. What "
            "`find` returns can be read only once."
        )
    _stop_errors_if_zero_is_good(cases)
    return Report(cases, [*_notes(cases, comparison, bool(options["live"]), baseline is not None)])


def _kept(given: Iterable[Any]) -> Iterable[Any]:
    """Each replay reads it again."""
    return [*given] if isinstance(given, Iterator) else given


async def _read(tapes: Iterator[Tape]) -> AsyncIterator[Tape]:
    while (tape := await run_in_thread(partial(next, tapes, _END))) is not _END:
        if not isinstance(tape, Tape):
            raise _not_tapes(tape)
        yield tape


def _not_tapes(given: object) -> UsageError:
    return UsageError(
        f"tapes takes Tapes, not {type(given).__name__}. Give a list of them, or "
        'TapeStore("folder").find().'
    )


def _stop_errors_if_zero_is_good(cases: list[Case]) -> None:
    if any((score or 0) < 0 for case in cases for score in (case.score, case.baseline)):
        for case in cases:
            if (error := case.error or case.baseline_error) and not case.stop:
                case.score, case.baseline, case.cause = None, None, "score"
                case.stop = (
                    f"It raised {error}. An error scores 0, which would be better than the "
                    "negative scores of other cases. Keep scores at 0 or above."
                )


def _notes(
    cases: list[Case], comparison: Comparison, has_live: bool, has_baseline: bool
) -> Iterator[str]:
    """What a reader must know to trust the figures."""
    went_live = any(case.live_calls or case.baseline_live_calls for case in cases)
    if (error := comparison.unmatched) is not None:
        if not went_live:  # or else the results were paid for, and are kept
            raise error
        yield str(error)
    if has_live and not went_live:
        yield "live= was given, but no call went live."
    if went_live and not has_baseline:
        yield (
            "The baseline is what was recorded. Requests that were chosen by their outcome, as by "
            "feedback, favour any change, since merely asking again may fix a bad answer. Give "
            "the old module as baseline= to ask it again too."
        )
    if went_live and has_baseline and not any(case.baseline_live_calls for case in cases):
        yield (
            "No call went live for the baseline, so requests that were chosen by their outcome "
            "favour any change. If it has a model, add that to live=."
        )
    if repeats := len(cases) - len({case.id for case in cases}):
        yield f"{repeats:,} of the tapes repeat another, so the interval is too narrow."
    if lacking := comparison.lacking_patterns:
        yield (
            f"The new runs of {counted(lacking, 'tape')} are kept without values, since those "
            "were redacted with patterns. To keep them, give TapeStore the recorder's redact=."
        )
