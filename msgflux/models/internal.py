"""What other packages use of `models`, and users do not."""

from msgflux.models._wire import Messages, listed

__all__ = ["Messages", "listed"]
