"""Modules on Ray actors. Calling one needs `pip install ray`; building or replaying it does not."""

from msgflux.ray._remote import Remote

__all__ = ["Remote"]
