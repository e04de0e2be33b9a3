import gc
import os

import pytest

from tests.support.model_server import provider  # noqa: F401 (a fixture)


@pytest.fixture(autouse=True)
def _no_proxies_and_no_leaks(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    yield
    gc.collect()  # a socket or generator left open warns now, in the test that left it
