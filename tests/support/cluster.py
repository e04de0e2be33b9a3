"""Keeps Ray inside the network namespace of scripts/ray-loopback."""

import os
import socket

import pytest


def require_loopback():
    """Fail unless loopback is the only way out, and Ray has been told not to look for another."""
    settled = os.environ.get("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER") == "0"
    if not settled or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail(
            "This starts Ray, which listens on every interface. Run `.ci/run ray`, or "
            "`scripts/ray-loopback .venv/bin/python -m pytest -m ray`.",
            pytrace=False,
        )
