"""One side of a case: the recorded run, or a replay of it on some module."""

import dataclasses
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from msgflux.bridge.internal import ASYNC
from msgflux.errors import ReplayMismatch, TapeError
from msgflux.nn import Module
from msgflux.records import Entry
from msgflux.records.internal import (
    CallLog,
    Recorder,
    children_of,
    own_usage,
    subtree,
    total_tokens,
)
from msgflux.replay.internal import ReplayOptions, Trial, run_again
from msgflux.runtime import ExecutionContext
from msgflux.views.internal import time_covered


@dataclass
class Side:
    """A run.

    Attributes:
        log: Its calls. The first is the outermost, unless it is the recorded run.
        trial: Which of them the tape answered, and how many were live.
        stop: Why it has no outcome, if it has none.
        failed: Whether its outcome is an error.
    """

    log: CallLog
    trial: Trial = dataclasses.field(default_factory=Trial)
    output: Any = None
    stop: ReplayMismatch | TapeError | None = None
    failed: bool = False


async def replayed(tape: CallLog, module: Module, options: ReplayOptions, trial: Trial) -> Side:
    # Without the patterns, what is new in its values could not be redacted as the tape's were.
    log = CallLog(values=not tape.lacks_patterns, max_entries=sys.maxsize, policy=tape.policy)
    log.metadata, log.messages = tape.metadata, log.values
    side = Side(log, trial)
    try:
        with ExecutionContext(hooks=[Recorder(log)]):
            side.output = await run_again(tape, module, ASYNC, resume=False, trial=trial, **options)
    except Exception as error:
        if isinstance(error, ReplayMismatch) or (isinstance(error, TapeError) and not log.entries):
            side.stop = error.with_traceback(None)  # or a cycle would keep the tapes in memory
        elif log.entries:
            side.failed = True
        else:
            raise
    finally:
        log.close()
    return side


def cost_of(side: Side, root: Entry, tape: CallLog) -> tuple[int, float]:
    """The tokens and seconds of a call, had those that the tape answered been made again."""
    recorded = children_of(tape.entries)
    entries = []
    for entry in subtree(root, children_of(side.log.entries)):
        attributes = entry.attributes
        if (answer := side.trial.answered.get(entry.id)) is not None:
            attributes = attributes | _usage(subtree(answer, recorded))
        entries.append(dataclasses.replace(entry, attributes=attributes, replayed=False))
    waited = time_covered(side.trial.answered.values())
    return total_tokens(_usage(entries)), (root.duration_ns + waited) / 1e9


def _usage(entries: Iterable[Entry]) -> dict[str, int]:
    used = Counter[str]()
    for _, own in own_usage([*entries]):
        used.update(own)
    return used
