"""Runs a recorded call again, answering its external calls from the tape."""

__all__: list[str] = []
