"""Retries, and errors that name the fix but never the key."""

import json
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
from msgflux.agents import Agent, ChatModel, ContextOverflowError, ModelError
from tests.support.model_server import answers, call, hangs_up, listen, refuses, says, streams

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


@pytest.mark.parametrize(
    "error",
    [
        {"type": "too_many_prompt_tokens", "code": "bad", "message": "Shorten the messages."},
        {"message": "Sorry, 90 + 20 would exceed context limit 100."},
        {"message": "prompt is too long: 120 tokens > 100 maximum"},
        {"message": "The input token count (120) exceeds the maximum number of tokens (100)."},
        {"message": "The input token count is 120 but model only supports up to 100."},
        {"message": "Input is too long for requested model."},
        {"message": "This model's maximum prompt length is 100."},
        {"message": "Please reduce the length of the messages or completion."},
        {"message": "Upstream failed", "metadata": {"raw": "prompt too long"}},
    ],
)
async def test_an_overflow_in_other_words(provider, error):
    provider.script(answers({"error": error}, 400))
    assert isinstance(await failure(provider.model()), ContextOverflowError)


@pytest.mark.parametrize(
    "step",
    [
        refuses(429, "Too many tokens"),
        refuses(200, "Too many tokens, please wait."),
        refuses(400, "Unknown value for search_context_size"),
        refuses(400, "No property context_window", code="tool_use_failed"),
    ],
)
async def test_what_only_sounds_like_an_overflow(provider, step):
    provider.script(step)
    assert not isinstance(await failure(provider.model(max_retries=0)), ContextOverflowError)


CAUSE = {"error": {"message": f"Bad tools {KEY}", "code": "bad_tools"}}


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize(
    ("raw", "code"),
    [(f"Bad tools {KEY}", None), (CAUSE, "bad_tools"), (json.dumps(CAUSE), "bad_tools")],
)
async def test_the_cause_inside_a_routers_error_is_shown(provider, raw, code, status):
    metadata = {"raw": raw, "provider_name": "Acme"}
    body = {"error": {"code": 400, "message": "Upstream failed", "metadata": metadata}}
    provider.script(answers(body, status))
    error = await failure(provider.model(api_key=KEY))
    assert "Upstream failed (Acme: Bad tools [redacted])." in str(error)
    assert (error.status, error.code) == (400, code)


@pytest.mark.parametrize(
    "step",
    [
        refuses(429, code="insufficient_quota"),
        answers({"error": {"code": "spent", "type": "insufficient_quota"}}, 429),
        refuses(402),
        refuses(400, "Your credit balance is too low."),
    ],
)
async def test_an_empty_account_is_not_retried(provider, step):
    provider.otherwise = step
    assert "Add credit" in str(await failure(provider.model()))
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("status", "hint", "attempts"), [(503, "false", 1), (400, "true", 3), (503, "maybe", 3)]
)
async def test_a_server_may_say_whether_to_try_again(provider, status, hint, attempts):
    provider.otherwise = refuses(status, headers={"X-Should-Retry": hint})
    await failure(provider.model())
    assert len(provider.requests) == attempts


def bad_call(generation, message="Tool call validation failed"):
    error = {"code": "tool_use_failed", "message": message, "failed_generation": generation}
    return {"error": {**error, "status_code": 400}}


def tide(port: str) -> str:
    """The next high tide."""
    return "06:40"


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_model_is_told_of_a_tool_call_that_its_server_refused(provider, streamed):
    refusal = bad_call('{"name": "tide", "arguments": {"town": "Brest"}}')
    provider.script(streams(refusal) if streamed else answers(refusal, 400))
    provider.script(says(calls=[call("tide", port="Brest")]), "At 06:40.")
    agent = Agent(provider.model(max_retries=0), tools=[tide])
    answer = (await listen(agent, "When?"))[1] if streamed else await agent.acall("When?")
    assert answer == "At 06:40."
    _, asked, told = provider.bodies[1]["messages"]
    assert asked["tool_calls"][0]["function"] == {"name": "tide", "arguments": '{"town": "Brest"}'}
    assert "port: Field required" in told["content"]


@pytest.mark.parametrize(
    "refusal",
    [
        bad_call("{}"),
        bad_call("<function=tide"),
        bad_call('{"name": "tide", "arguments": {}}', "Tool choice is none"),
    ],
)
async def test_any_other_refused_generation_is_asked_for_again(provider, refusal):
    provider.script(answers(refusal, 400), "At 06:40.")
    assert await Agent(provider.model(), tools=[tide]).acall("When?") == "At 06:40."
    assert provider.bodies[0] == provider.bodies[1]
    provider.otherwise = answers(refusal, 400)
    assert "Simplify the tools" in str(await failure(provider.model()))


async def test_connecting_has_a_deadline_of_its_own():
    with socket.create_server(("127.0.0.1", 0)) as mute:  # it never answers the TLS handshake
        url = f"https://127.0.0.1:{mute.getsockname()[1]}/v1"
        model = ChatModel("any", base_url=url, api_key="", connect_timeout=0.05, backoff=0)
        error = await failure(model)
    assert isinstance(error, TimeoutError)
    assert "could not connect within 0.05 s" in str(error)
    assert "after attempt 3" in str(error)


async def test_that_deadline_is_on_by_default_and_only_for_connecting():
    seen = []
    mock = httpx.MockTransport(lambda request: seen.append(request) or httpx.Response(400))
    await failure(ChatModel("any", base_url="http://127.0.0.1:9/v1", transport=mock))
    assert seen[0].extensions["timeout"] == {"connect": 10}
