"""Folders of flight recordings."""

from contextlib import suppress

import msgflux as mf
from msgflux.observe import FlightRecorder, TapeStore


def record(folder, module, requests, **options):
    """Serve each request, by its id, and return the folder's store."""
    recorder = FlightRecorder(folder, **{"sample": 1, "values": True} | options)
    for request_id, request in requests.items():
        context = mf.ExecutionContext(hooks=[recorder], metadata={"request_id": request_id})
        with context, suppress(Exception):
            module(request)
    recorder.close()
    assert recorder.lost == 0
    return TapeStore(folder)


def numbered(requests):
    return {f"r{number}": request for number, request in enumerate(requests)}


def ids(found):
    """Of tapes, or of a report's cases."""
    return [one.metadata["request_id"] for one in found]
