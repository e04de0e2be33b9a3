"""Observers for production: logs, OpenTelemetry spans and a flight recorder."""

from msgflux.observe._folder import find_tapes
from msgflux.observe._logging import LoggingHooks
from msgflux.observe._otel import OpenTelemetryHooks
from msgflux.observe._recorder import FlightRecorder

__all__ = ["FlightRecorder", "LoggingHooks", "OpenTelemetryHooks", "find_tapes"]
