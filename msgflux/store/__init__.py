"""A folder of tapes.

`_folder` names its files, keeps it within a size and finds tapes in it. `_writer` is the thread
that keeps requests from waiting for the disk, and `_backlog` its queue. `_shutdown` makes the
process wait for that thread before it ends, by the means in `_sigterm`.
"""

from msgflux.store._folder import find_tapes

__all__ = ["find_tapes"]
