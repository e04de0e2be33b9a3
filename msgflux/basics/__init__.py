"""Checks and helpers that know nothing of modules or calls."""

__all__: list[str] = []
