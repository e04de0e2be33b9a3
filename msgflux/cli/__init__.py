"""The `msgflux` command, which reads tape files."""

from msgflux.cli._commands import main

__all__ = ["main"]
