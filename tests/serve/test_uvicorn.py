import threading

import httpx
import pytest
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.routing import Route

import msgflux as mf
from msgflux.http import HTTP
from msgflux.serve import EventStreamResponse
from tests.support.web import serving


@pytest.mark.parametrize("ping", [60, 0.001], ids=["silent", "pinging"])
def test_a_client_that_leaves_stops_the_upstream_request(server, ping, caplog):
    asked, dropped, cleaned_up = threading.Event(), threading.Event(), threading.Event()

    def hold(exchange):
        asked.set()
        if exchange.rfile.read(1) == b"":
            dropped.set()

    server.handler = hold
    api = HTTP(server.url, timeout=60)

    async def ask():
        await mf.aemit("asking")
        await api.acall("GET", "/slow")

    async def endpoint(request):
        return EventStreamResponse(ask, ping=ping, background=BackgroundTask(cleaned_up.set))

    with serving(Starlette(routes=[Route("/", endpoint)])) as url:
        with httpx.stream("GET", url, trust_env=False) as response:
            lines = response.iter_lines()
            assert 'data: "asking"' in lines
            assert asked.wait(10)
            assert not dropped.is_set()
        assert dropped.wait(10)
        assert cleaned_up.wait(10)
    assert not caplog.records
