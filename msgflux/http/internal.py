"""What other packages use of `http`, and users do not."""

from msgflux.http._connected import Connected
from msgflux.http._errors import AGAIN
from msgflux.http._exchange import Exchange

__all__ = ["AGAIN", "Connected", "Exchange"]
