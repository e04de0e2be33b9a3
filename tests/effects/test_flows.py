"""`Retry`, `Fallback` and `Race` repeat no effect, whether or not anyone watches."""

import io
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from http.client import IncompleteRead

import anyio
import httpx
import httpx2
import pytest
import requests

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import DeadlineError, EffectError, UsageError
from msgflux.http import HTTP, StatusError, TransportError
from tests.support import urllib_error
from tests.support.effects import App, Service
from tests.support.steps import Flaky


@pytest.fixture(autouse=True, params=["unwatched", "taped"])
def _watched(request):
    with mf.Tape(values=True) if request.param == "taped" else nullcontext():
        yield


def retry(step):
    return nn.Retry(step, backoff=0)


def caused_by(cause, error=None):
    error = error or ValueError()
    error.__cause__ = cause
    return error


def stating(error, in_doubt):
    error.in_doubt = in_doubt
    return error


IN_DOUBT = [
    TimeoutError(),
    ConnectionResetError(),
    BrokenPipeError(),
    httpx.ReadTimeout(""),
    httpx.RemoteProtocolError(""),
    httpx2.WriteError(""),
    requests.ReadTimeout(),
    IncompleteRead(b""),
    urllib_error(502),
    httpx.HTTPStatusError("", request=None, response=httpx.Response(200)),
    caused_by(caused_by(TimeoutError())),
    ExceptionGroup("", [ValueError(), TimeoutError()]),
    stating(ValueError(), True),
]
FAILED = [
    ValueError(),
    ConnectionError(),
    ConnectionRefusedError(),
    httpx.ConnectError(""),
    caused_by(TimeoutError(), httpx2.ConnectTimeout("")),
    requests.ConnectTimeout(),
    urllib_error(503),
    stating(TimeoutError(), False),
]


@pytest.mark.parametrize("error", IN_DOUBT, ids=repr)
def test_an_effect_in_doubt_is_not_tried_again(error):
    charge, look = Service(error, name="charge"), Service(error, idempotent=True)
    with pytest.raises(type(error)) as raised:
        retry(charge)(5)
    assert charge.calls == [5]
    note = raised.value.__notes__[-1]
    assert all(words in note for words in ("charge may have had", "inward", "idempotent"))
    assert retry(look)(5) == "5#2"


@pytest.mark.parametrize("error", FAILED, ids=repr)
def test_an_effect_that_failed_is_tried_again(error):
    assert retry(Service(error))(5) == "5#2"


def test_no_attempt_follows_an_effect_that_succeeded():
    charge = Service()
    with pytest.raises(KeyError) as raised:
        retry(nn.Sequential(charge, Flaky(KeyError())))(5)
    assert charge.calls == [5]
    assert "Service at '0' had its effect" in raised.value.__notes__[0]
    assert nn.Sequential(Service(), retry(Flaky(KeyError())))(5) == "5#1"


def test_an_effect_has_succeeded_though_its_hook_raises():
    charge = Service()
    charge.register_forward_hook(lambda *_: {}["receipt"])
    with pytest.raises(KeyError):
        retry(charge)(5)
    assert charge.calls == [5]


@pytest.mark.parametrize(
    "reach",
    [
        lambda step: retry(retry(step)),
        lambda step: nn.Parallel(step),
        lambda step: nn.Batch(nn.Sequential(sum, step, lambda text: [text])),
        lambda step: nn.Batch(lambda items: [step(sum(items))]),
        lambda step: nn.Lambda(step.__call__, external=True),
        lambda step: App(lambda _, x: in_a_pool(step, x)),
    ],
    ids=["retries", "branch", "batch", "batch function", "external", "thread"],
)
def test_an_effect_counts_wherever_it_is_inside_the_attempt(reach):
    charge = Service()
    with pytest.raises(KeyError):
        retry(nn.Sequential(reach(charge), Flaky(KeyError())))(5)
    assert charge.calls == [5]


def in_a_pool(step, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(step, x).result()


def test_a_module_that_is_idempotent_covers_the_calls_inside_it():
    inner = nn.Sequential(Service(), Flaky(KeyError()))
    inner.idempotent = True
    assert retry(inner)(5) == "5#2"


def test_a_thread_of_an_attempt_that_was_given_up_makes_no_effect():
    charge, go, ended, attempts = Service(), threading.Event(), threading.Event(), []

    def body(_, x):
        attempts.append(x)
        if len(attempts) > 1:
            return charge(x)
        go.wait(10)
        try:
            return charge(x)
        finally:
            ended.set()

    assert retry(nn.Timeout(App(body), 0.2))(5) == "5#1"
    go.set()
    assert ended.wait(10)
    assert charge.calls == [5]


def hang_up(exchange):
    exchange.close_connection = True


def failing(status):
    return lambda exchange: exchange.reply({}, status)


@pytest.mark.parametrize("handler", [hang_up, failing(500), failing(504)])
@pytest.mark.parametrize(
    ("method", "options", "sent"),
    [
        ("POST", {}, 1),
        ("GET", {}, 3),
        ("PUT", {}, 3),
        ("DELETE", {}, 3),
        ("POST", {"headers": {"idempotency-key": "k"}}, 3),
    ],
)
def test_a_request_in_doubt_is_repeated_only_if_that_is_safe(
    server, handler, method, options, sent
):
    server.handler = handler
    with pytest.raises((TransportError, StatusError)) as raised:
        retry(HTTP(server.url))(method, "/charges", **options)
    assert (len(server.requests), raised.value.retryable) == (sent, sent > 1)
    assert raised.value.in_doubt


@pytest.mark.parametrize(("status", "options"), [(503, {}), (429, {}), (500, {"idempotent": True})])
def test_a_post_is_repeated_if_it_was_refused_or_only_reads(server, status, options):
    server.handler = failing(status)
    with pytest.raises(StatusError):
        retry(HTTP(server.url, **options))("POST", "/search")
    assert len(server.requests) == 3


def test_a_post_is_not_repeated_for_a_bug_after_it(server):
    pay = App(lambda self: self.api("POST", "/charges").json()["reciept"], api=HTTP(server.url))
    with pytest.raises(KeyError):
        retry(pay)()
    assert len(server.requests) == 1


@pytest.mark.parametrize(("key", "sent"), [(mf.idempotency_key, 3), (lambda: uuid.uuid4().hex, 1)])
def test_a_request_with_a_key_is_repeated_only_with_the_same_key(server, key, sent):
    def pay(self):
        return self.api("POST", "/charges", headers={"Idempotency-Key": key()})

    server.handler = failing(500)
    with pytest.raises(StatusError):
        retry(App(pay, api=HTTP(server.url)))()
    keys = [headers["Idempotency-Key"] for _, _, headers, _ in server.requests]
    assert (len(keys), len(set(keys))) == (sent, 1)


def test_after_an_effect_a_fallback_may_only_read():
    first, second = Service(TimeoutError(), TimeoutError()), Service()
    assert nn.Fallback(first, second, Service(idempotent=True))(5) == "5#1"
    with pytest.raises(TimeoutError) as raised:
        nn.Fallback(first, second)(5)
    assert second.calls == []
    assert "may have had its effect in an earlier branch" in raised.value.__notes__[0]
    assert nn.Fallback(Service(ConnectionError()), second)(5) == "5#1"


def test_a_fallback_goes_on_after_a_deadline_but_makes_no_effect():
    async def slow(x):
        await anyio.sleep_forever()

    second = Service()
    with pytest.raises(DeadlineError):
        nn.Fallback(nn.Timeout(nn.Lambda(slow, external=True), 0.01), second)(5)
    assert second.calls == []


def test_a_race_does_not_make_one_effect_in_two_branches():
    async def later(x):
        await anyio.sleep(0.05)
        return x

    charge = Service()
    with pytest.raises(EffectError, match="two branches"):
        nn.Race(charge, nn.Timeout(charge, 60), stagger=60)(5)
    assert charge.calls == []
    with pytest.raises(EffectError, match="two branches"):
        nn.Race(nn.Sequential(abs, charge, later, Flaky(KeyError())), nn.Sequential(abs, charge))(5)
    assert charge.calls == [5]
    look = Service(idempotent=True)
    assert nn.Race(look, look)(5).startswith("5#")


@pytest.mark.parametrize("make", [lambda: iter([1]), lambda: {"files": [io.BytesIO(b"1")]}])
def test_no_second_attempt_or_branch_gets_an_iterator(make):
    for flow in (retry(step := Flaky(OSError())), nn.Fallback(Flaky(OSError()), step)):
        with pytest.raises(OSError, match="can be read only once"):
            flow(make())
    assert step.calls == 1
    with pytest.raises(UsageError, match="cannot all read"):
        nn.Race(step, step)(make())


def test_a_spent_body_is_not_sent_again(server):
    async def chunks():
        yield b"abcdef"

    server.handler = failing(503)
    with pytest.raises(StatusError):
        retry(HTTP(server.url))("PUT", "/", content=chunks(), headers={"Content-Length": "6"})
    assert [body for *_, body in server.requests] == [b"abcdef"]
