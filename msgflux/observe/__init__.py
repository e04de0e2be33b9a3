"""Observers for production: logs, OpenTelemetry spans and a flight recorder."""

from msgflux.observe._logging import LoggingHooks
from msgflux.observe._otel import OpenTelemetryHooks
from msgflux.observe._recorder import FlightRecorder
from msgflux.store import find_tapes

__all__ = ["FlightRecorder", "LoggingHooks", "OpenTelemetryHooks", "find_tapes"]
