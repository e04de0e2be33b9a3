"""What other packages use of `agents`, and users do not."""

from msgflux.agents._turn import tell

__all__ = ["tell"]
