"""How failures are classed, worded and carried."""

import pickle
import socket
import time
import traceback
from email.utils import formatdate
from pathlib import Path

import httpx
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.http import HTTP, StatusError, TransportError
from msgflux.values.internal import DEFAULT_POLICY, Decoder, encode

pytestmark = pytest.mark.anyio

QUERY = {"q": "query-marker"}
KEY = {"Authorization": "Bearer key-marker"}


def failure(status, headers=None):
    transport = httpx.MockTransport(lambda _: httpx.Response(status, headers=headers))
    with pytest.raises(StatusError, match=str(status)) as caught:
        HTTP("http://api.invalid", transport=transport)("GET", "/")
    return caught.value


@pytest.mark.parametrize("status", [429, 503])
def test_the_advice_holds_under_a_retry_too(status):
    assert "more attempts" in str(failure(status))


def test_which_statuses_are_retryable():
    retryable = [status for status in range(400, 600) if failure(status).retryable]
    assert retryable == [408, 409, 429, *range(500, 600)]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, None),
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "retry-after-ms": "250"}, 0.25),
        ({"Retry-After": "1.5", "retry-after-ms": "soon"}, 1.5),
        ({"Retry-After": "-3"}, 0),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "Wed, 99 Oct 2015 07:28:00 GMT"}, None),
        ({"Retry-After": "nan"}, None),
        ({"Retry-After": "inf"}, None),
    ],
)
def test_retry_after(headers, seconds):
    assert failure(429, headers).retry_after == seconds


@pytest.mark.parametrize(
    "write", [lambda t: formatdate(t, usegmt=True), lambda t: time.asctime(time.gmtime(t))]
)
def test_retry_after_as_a_date(write):
    assert 570 < failure(503, {"Retry-After": write(time.time() + 600)}).retry_after <= 600


def hang_up(exchange):
    exchange.close_connection = True


def echo_garbage(exchange):
    exchange.wfile.write(f"{exchange.path} {exchange.headers['Authorization']}\r\n\r\n".encode())


def cut_short(exchange):
    exchange.reply(b"half", headers={"Content-Length": 8})
    hang_up(exchange)


FAILURES = {
    "status": (
        lambda exchange: exchange.reply([exchange.path], 429, {"Retry-After": 2}),
        [httpx.HTTPStatusError],
        True,
    ),
    "refused": (None, [ConnectionError, httpx.ConnectError, TransportError], True),
    "hung up": (hang_up, [ConnectionError, httpx.RemoteProtocolError], True),
    "garbage": (echo_garbage, [ConnectionError, httpx.RemoteProtocolError], True),
    "cut short": (cut_short, [ConnectionError, httpx.RemoteProtocolError], True),
    "silent": (lambda exchange: None, [TimeoutError, httpx.TimeoutException], True),
    "large": (lambda exchange: exchange.reply(bytes(2000)), [ValueError], False),
    "packed": (
        lambda exchange: exchange.reply(b"plain", headers={"Content-Encoding": "gzip"}),
        [httpx.DecodingError],
        False,
    ),
}


@pytest.mark.parametrize("name", FAILURES)
async def test_a_failure_is_catchable_discreet_and_portable(server, name):
    server.handler, kinds, retryable = FAILURES[name]
    with socket.socket() as deaf:  # bound, and not listening
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1] if name == 'refused' else server.server_port}"
        base, timeout = f"http://user:password-marker@{host}", 0.1 if name == "silent" else 30
        api = HTTP(base, headers=KEY, timeout=timeout, max_response_bytes=1000)
        with pytest.raises(mf.MsgfluxError) as caught:
            await api.acall("GET", "/search", params=QUERY)
    error = caught.value
    assert f"GET http://{host}/search " in str(error)
    assert "marker" not in repr(error) + "".join(traceback.format_exception(error))
    taped = Decoder({})(encode(error, DEFAULT_POLICY))
    for one in (error, pickle.loads(pickle.dumps(error)), taped):
        assert (type(one), str(one), one.retryable) == (type(error), str(error), retryable)
        assert all(isinstance(one, kind) for kind in [httpx.HTTPError, *kinds])
        assert one.request.url.path == "/search"
        assert one.retry_after == (2 if name == "status" else None)
        if name == "status":
            assert one.response.json() == ["/search?q=query-marker"]


class Probe(nn.Module):
    def __init__(self, api):
        self.api = api

    async def aforward(self, paths):
        errors = []
        for path in paths:
            try:
                await self.api.acall("GET", path)
            except httpx.HTTPError as error:
                errors.append(f"{type(error).__name__} {error.request.url}")
        return errors


def test_errors_on_a_stored_tape_replay_with_their_requests():
    tape = mf.Tape.load(Path(__file__).parents[1] / "samples" / "tape-v1-http-errors.jsonl")
    nowhere = httpx.MockTransport(lambda request: pytest.fail("nothing should be sent"))
    assert tape.replay(Probe(HTTP("http://api.invalid", transport=nowhere))) == [
        "StatusError http://api.invalid/missing",
        "ConnectError http://api.invalid/refused",
    ]


async def test_retry_repeats_only_what_may_pass(server):
    script = iter([503, "hang up", 429, 404, 200])

    def handler(exchange):
        step = next(script)
        hang_up(exchange) if step == "hang up" else exchange.reply(b"<html>", step)

    server.handler = handler
    with pytest.raises(StatusError, match="404 Not Found"):
        await nn.Retry(HTTP(server.url), attempts=9, backoff=0).acall("GET", "/")
    assert (len(server.requests), server.accepted) == (4, 2)
