import os
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider


@pytest.fixture
def stalled_disk(monkeypatch):
    """Writes wait until the event is set."""
    moving = threading.Event()
    monkeypatch.setattr(os, "fsync", lambda descriptor: moving.wait())
    yield moving
    moving.set()


@pytest.fixture(autouse=True)
def _no_observer_fails(caplog):
    """An observer's exception is only logged, so a test would not otherwise notice it."""
    yield
    faults = [r for r in caplog.get_records("call") if r.name == "msgflux" and r.exc_info]
    assert [repr(fault.exc_info[1]) for fault in faults] == []
