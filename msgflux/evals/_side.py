"""One side of a case: the recorded run, or a replay of it on some module."""

import dataclasses
import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgflux.bridge.internal import ASYNC
from msgflux.errors import ReplayMismatch, TapeError
from msgflux.nn import Module
from msgflux.records import Entry
from msgflux.records.internal import CallLog, Recorder, children_of, subtree, total_tokens, usage_of
from msgflux.replay.internal import ReplayOptions, Trial, entry_to_replay, run_again
from msgflux.runtime import ExecutionContext
from msgflux.views.internal import time_covered


@dataclass
class Side:
    """A run.

    Attributes:
        log: Its calls.
        trial: Which of them the tape answered, and how many were live.
        stop: Why it has no outcome, if it has none.
    """

    log: CallLog
    trial: Trial = dataclasses.field(default_factory=Trial)
    output: Any = None
    stop: ReplayMismatch | TapeError | None = None

    @cached_property
    def root(self) -> Entry:
        return entry_to_replay(self.log, None)

    @property
    def error(self) -> str | None:
        return None if self.root.status == "ok" else str(self.root.error or self.root.status)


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
        elif not log.entries:
            raise
    finally:
        log.close()
    return side


def cost_of(side: Side, tape: CallLog) -> tuple[int, float]:
    """The tokens and seconds of a run, had the calls that the tape answered been made again."""
    recorded = children_of(tape.entries)
    entries = []
    for entry in subtree(side.root, children_of(side.log.entries)):
        attributes = entry.attributes
        if (answer := side.trial.answered.get(entry.id)) is not None:
            attributes = attributes | usage_of([*subtree(answer, recorded)])
        entries.append(dataclasses.replace(entry, attributes=attributes, replayed=False))
    waited = time_covered(side.trial.answered.values())
    return total_tokens(usage_of(entries)), (side.root.duration_ns + waited) / 1e9
