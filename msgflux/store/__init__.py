"""A folder of tapes."""

from msgflux.store._folder import find_tapes

__all__ = ["find_tapes"]
