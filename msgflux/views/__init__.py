"""Tapes as text, HTML, differences and statistics."""

__all__: list[str] = []
