"""What other packages use of `http`, and users do not."""

from msgflux.http._client import Client, ClientModule, ClosableModule
from msgflux.http._endpoint import Endpoint, Headers, port_of
from msgflux.http._errors import RETRY_ADVICE, is_transient
from msgflux.http._exchange import Exchange
