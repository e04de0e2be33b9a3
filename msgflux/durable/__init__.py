"""Runs that outlive their process: a resume, from a journal that is written as the run goes.

- What users hold: `_runs` with its `_worker`, `_run`, and the modules in `_waits`.
- One stretch of a run in one process is a `_session`. A replay's `Player` answers what the journal
  has. `_recording` puts the other calls in the `_journal`, which the `_writer` commits under a
  lease. A question or a timer is `_waiting`, and `_activity` sees when the whole run is.
- `_store` is the SQL. `_database` runs it on a thread, in shared commits, through one of the
  `_drivers`. `_reading` turns rows into runs and tapes.
"""

from msgflux.durable._run import Question, Run
from msgflux.durable._runs import Runs
from msgflux.durable._waits import Approve, Ask, Sleep

__all__ = ["Approve", "Ask", "Question", "Run", "Runs", "Sleep"]
