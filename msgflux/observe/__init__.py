"""Observers for production: logs, OpenTelemetry spans and a flight recorder.

Each has its own file, and `_disclosure` says what all three may show. Spans get their values from
`_content` and `_messages`, and `_metrics` has the histograms. The recorder is a tape for each
outermost call, a rule for which to keep (`_keep`), a watch on those that go on after a failure
(`_long_calls`), and a folder from `store`.
"""

from msgflux.observe._logging import LoggingHooks
from msgflux.observe._otel import OpenTelemetryHooks
from msgflux.observe._recorder import FlightRecorder
from msgflux.store import TapeStore, find_tapes

__all__ = ["FlightRecorder", "LoggingHooks", "OpenTelemetryHooks", "TapeStore", "find_tapes"]
