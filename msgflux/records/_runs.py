"""Which durable run a recording belongs to. A run has a tape for each time that it wakes."""

from contextvars import ContextVar

DURABLE_RUN = "durable_run"  # the key of its id, in a flight recording's metadata
durable_run: ContextVar[str | None] = ContextVar("msgflux.durable_run", default=None)
