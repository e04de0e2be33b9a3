"""Retries, and errors that name the fix but never the key."""

import pickle
import socket
import threading
import time
import traceback
from email.utils import formatdate

import anyio
import httpx
import pytest

from msgflux import nn
from msgflux.agents import ChatModel, ContextOverflowError, ModelError
from tests.support.model_server import answers, hangs_up, refuses

pytestmark = pytest.mark.anyio

KEY = "sk-planted-0123456789"


async def failure(model):
    with pytest.raises(ModelError) as caught:
        await model.acall("Hi")
    error = caught.value
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), copy.args, vars(copy)) == (type(error), error.args, vars(error))
    assert KEY not in "".join(traceback.format_exception(error)) + repr(vars(error))
    return error


@pytest.mark.parametrize("status", [400, 401, 403, 404, 422, 408, 409, 429, 500, 503])
async def test_attempts_are_bounded_even_under_retry(provider, status):
    provider.otherwise = refuses(status)
    error = await failure(nn.Retry(provider.model(), backoff=0))
    assert error.status == status
    assert len(provider.requests) == (3 if status in (408, 409, 429, 500, 503) else 1)


async def test_without_its_own_retries_a_model_leaves_them_to_retry(provider):
    provider.otherwise = refuses(503)
    await failure(nn.Retry(provider.model(max_retries=0), attempts=5, backoff=0))
    assert len(provider.requests) == 5


async def test_a_dropped_keep_alive_connection_is_retried(provider):
    provider.script("One", hangs_up, "Two")
    model = provider.model()
    assert [(await model.acall("Hi")).message.text for _ in range(2)] == ["One", "Two"]


async def test_the_wait_that_a_server_asks_for_is_kept(provider, monkeypatch):
    pauses, sleep = [], anyio.sleep
    monkeypatch.setattr(anyio, "sleep", lambda seconds: pauses.append(seconds) or sleep(0))
    date = formatdate(time.time() + 50, usegmt=True)
    asked = [{"Retry-After": 7}, {"retry-after-ms": 1500}, {"Retry-After": date}]
    provider.script(*(refuses(429, headers=one) for one in asked), "Hello")
    await provider.model(max_retries=3).acall("Hi")
    assert pauses == [7, 1.5, pytest.approx(45, abs=5)]

    provider.script(refuses(429, headers={"Retry-After": 3600}))
    assert (await failure(provider.model())).retry_after == 3600
    assert len(pauses) == 3


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"error": {"message": f"Odd {KEY}", "code": KEY}}, 400),
        ([{"error": {"message": f"Odd {KEY}", "status": "INVALID_ARGUMENT"}}], 400),
        ({"error": f"Odd {KEY}"}, 403),
        ({"detail": f"Odd {KEY}"}, 422),
        (f"<html><style>p {{}}</style><h1>Odd</h1>\n{KEY}</html>".encode(), 502),
        ({"error": {"message": f"Odd {KEY}"}}, 200),
    ],
)
async def test_the_servers_reason_is_quoted_without_the_key(provider, body, status):
    provider.otherwise = answers(body, status)
    assert ": Odd [redacted]." in str(await failure(provider.model(api_key=KEY)))


@pytest.mark.parametrize(
    ("step", "key", "fix"),
    [
        (refuses(401), "", "Pass api_key="),
        (refuses(401, f"Wrong key {KEY[:10]}***"), KEY, "Check that api_key"),
        (refuses(404), KEY, "Check base_url"),
        (answers(b"", 308, {"Location": "/other"}), KEY, "Check base_url"),
        (answers(b"<html>Welcome</html>"), KEY, "Check base_url"),
        (answers({"status": "ok"}), KEY, "Check base_url"),
        (answers({"choices": [{"message": {"content": 3}}]}), KEY, "Check base_url"),
    ],
)
async def test_a_wrong_key_or_url_names_the_fix(provider, step, key, fix):
    provider.script(step)
    message = str(await failure(provider.model(api_key=key)))
    assert fix in message
    assert KEY[:10] not in message


async def test_a_missing_key_is_reported_before_anything_is_sent(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    nowhere = httpx.MockTransport(lambda request: pytest.fail("a request was made"))
    assert "set OPENAI_API_KEY" in str(await failure(ChatModel("any", transport=nowhere)))


async def test_a_server_that_is_down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
        error = await failure(ChatModel("any", base_url=url, api_key=KEY, backoff=0))
    assert isinstance(error, ConnectionError)
    assert "that the server is up" in str(error)


async def test_a_silent_server(provider):
    over = threading.Event()
    provider.otherwise = lambda exchange: over.wait(20)
    error = await failure(provider.model(timeout=0.05, max_retries=0))
    over.set()
    assert isinstance(error, TimeoutError)


async def test_a_context_overflow(provider):
    provider.script(refuses(400, "Too many tokens", code="context_length_exceeded"))
    assert isinstance(await failure(provider.model()), ContextOverflowError)


@pytest.mark.parametrize(
    ("step", "told"),
    [
        (answers([1]), "not a JSON object"),
        (answers(b"plain", headers={"Content-Encoding": "gzip"}), "cannot be decompressed"),
    ],
)
async def test_an_answer_that_cannot_be_read_is_not_asked_for_again(provider, step, told):
    provider.script(step, "Again")
    with pytest.raises(ModelError, match=told):
        await provider.model().acall("Hi")
    assert len(provider.requests) == 1
