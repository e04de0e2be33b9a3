"""`mf.compile`."""

from msgflux.compiler._compiled import compile

__all__ = ["compile"]
