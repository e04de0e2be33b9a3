"""The `msgflux` command, which reads tape files.

`_commands` declares each command, and turns errors into exit statuses. `_files` finds, reads and
writes files, `_search` picks tapes from a folder, and `_console` prints. `_replay`, `_eval`,
`_feedback` and `_runs` are the commands of those names. `_targets` imports the user's code for
them, and `_advice` words errors in terms of their options. The trees, tables and pages
themselves come from `msgflux.views`.
"""

from msgflux.cli._commands import main

__all__ = ["main"]
