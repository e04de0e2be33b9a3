"""A folder of tapes, with its index and its feedback.

- Writing: `_folder` names the files and keeps them within a size. `_writer` is the thread that
  keeps requests from waiting for the disk, and `_backlog` its queue. `_shutdown` makes the process
  wait for that thread before it ends, by the means in `_sigterm`.
- Reading: `_store` answers a `_query` from the `_index`. That is kept in a `_database`, whose
  `_schema` has each tape's `_facts` and `_words`, and `_refresh` makes it follow the files.
- `_feedback` is kept in files of its own, since it cannot be made again from the tapes.
"""

from msgflux.store._store import TapeStore, find_tapes

__all__ = ["TapeStore", "find_tapes"]
