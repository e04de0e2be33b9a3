import shutil
import threading
from contextlib import suppress
from importlib.util import find_spec

import anyio
import httpx
import pytest
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import HTMLResponse
from starlette.routing import Route

import msgflux as mf
from msgflux.http import HTTP
from msgflux.serve import EventStreamResponse
from tests.support import require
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


ENDINGS = ["result", "error", "cut"]


class Shop:
    """Takes an order at `/{ending}`. A stream that is cut ends before the call's first event."""

    def __init__(self):
        self.orders, self.last_ids = [], []
        page = Route("/", HTMLResponse("<link rel=icon href=data:,>"))
        self.app = Starlette(routes=[page, Route("/{ending}", self.endpoint)])

    async def endpoint(self, request):
        ending = request.path_params["ending"]
        self.last_ids.append((ending, request.headers.get("Last-Event-ID")))

        async def order():
            self.orders.append(ending)
            if ending == "cut":
                connection.cancel()
                await anyio.sleep_forever()
            if ending == "error":
                raise ValueError

        async def respond(scope, receive, send):
            with connection:  # uvicorn closes a connection whose response is left unfinished
                await EventStreamResponse(order)(scope, receive, send)

        connection = anyio.CancelScope()
        return respond


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_reconnection_does_not_run_the_call_again(ending):
    shop = Shop()
    with serving(shop.app) as url, httpx.Client(base_url=url, trust_env=False) as client:
        with client.stream("GET", ending) as response, suppress(httpx.RemoteProtocolError):
            for line in response.iter_lines():
                if line.startswith("id: "):
                    last_id = line.removeprefix("id: ")
        again = client.get(ending, headers={"Last-Event-ID": last_id})
    assert (again.status_code, again.content, shop.orders) == (204, b"", [ending])


UNTIL_IT_GIVES_UP = """paths => Promise.all(paths.map(path => new Promise(resolve => {
    const source = new EventSource(path);
    source.onerror = () => source.readyState === EventSource.CLOSED && resolve(true);
    setTimeout(resolve, 30000, false);
})))"""


@pytest.mark.slow
def test_a_browser_gives_up_after_one_reconnection():
    require(shutil.which("chromium"), "this test needs chromium on PATH")
    require(find_spec("playwright"), "this test needs playwright")
    from playwright.sync_api import sync_playwright

    shop = Shop()
    with serving(shop.app) as url, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        assert page.evaluate(UNTIL_IT_GIVES_UP, ENDINGS) == [True] * 3
    assert sorted(shop.orders) == sorted(ENDINGS)
    assert len(shop.last_ids) == 6
    assert dict(shop.last_ids) == {"result": "1", "error": "1", "cut": "0"}
