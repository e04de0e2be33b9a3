"""The `msgflux` command, which reads tape files.

`_commands` declares each command, and turns errors into exit statuses. `_files` finds, reads and
writes files, and `_console` prints. `msgflux replay` is in `_replay`, and `_targets` imports the
user's code for it. The trees, tables and pages themselves come from `msgflux.views`.
"""

from msgflux.cli._commands import main

__all__ = ["main"]
