"""An error comes back from a file with its state and its chain, as do the replies of SDKs."""

import dataclasses
import json
import socket
import ssl
import subprocess
import threading

import anthropic
import openai
import pydantic
import pytest
import requests
from pydantic_core import PydanticCustomError

import msgflux as mf
from msgflux.errors import ReplayMismatch, TapeError
from msgflux.tape import Missing
from tests.support.effects import App, Service
from tests.support.exact import outside, raising, record, replayed, saved


def both_errors(function):
    """Gives what a function raises, and what its replay raises."""
    module = outside(function)
    tape, error = record(module)
    with pytest.raises(type(error)) as caught:
        tape.replay(module)
    assert (type(caught.value), str(caught.value)) == (type(error), str(error))
    assert caught.value is not error
    return error, caught.value


def ask_openai(url):
    with openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client:
        return client.chat.completions.create(model="m", messages=[])


def ask_anthropic(url):
    with anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client:
        return client.messages.create(model="m", messages=[], max_tokens=1)


SDKS = pytest.mark.parametrize(
    ("sdk", "ask"), [(openai, ask_openai), (anthropic, ask_anthropic)], ids=["openai", "anthropic"]
)


@SDKS
def test_an_sdk_error_keeps_its_response(sdk, ask, server):
    body = {"error": {"type": "rate_limit_error", "message": "Slow down"}}
    headers = {"Retry-After": "3", "X-Request-Id": "r1", "Request-Id": "r1"}
    server.handler = lambda exchange: exchange.reply(body, 429, headers)
    error, found = both_errors(lambda: ask(server.url))
    assert type(found) is sdk.RateLimitError
    assert (found.status_code, found.request_id, found.body) == (429, "r1", error.body)
    assert (found.response.json(), found.response.headers["retry-after"]) == (body, "3")
    assert (type(found.response), found.request.url) == (type(error.response), error.request.url)
    assert len(server.requests) == 1


def chain_of(error):
    return [] if error is None else [type(error), *chain_of(error.__cause__ or error.__context__)]


@SDKS
def test_an_sdk_error_keeps_what_broke_the_connection(sdk, ask, server):
    server.handler = lambda exchange: exchange.connection.shutdown(socket.SHUT_RDWR)
    error, found = both_errors(lambda: ask(server.url))
    assert type(found) is sdk.APIConnectionError
    assert chain_of(found) == chain_of(error)
    assert type(found.__cause__).__name__ == "RemoteProtocolError"


@SDKS
def test_an_sdk_reply_comes_back_equal(sdk, ask, server):
    text = {"type": "text", "text": "Hi"}
    choice = {"index": 0, "message": {"role": "assistant", "content": "Hi"}}
    reply = {"id": "1", "choices": [choice], "content": [text]}
    server.handler = lambda exchange: exchange.reply(reply, 200, {"X-Request-Id": "r1"})
    answer = ask(server.url)
    found = replayed(answer, type(answer))
    assert (found, found.to_dict(), found._request_id) == (answer, reply, answer._request_id)


def test_an_error_comes_back_without_the_parts_that_cannot_be_stored(server):
    def fetch():
        with requests.Session() as session:
            session.trust_env = False
            session.get(server.url).raise_for_status()

    server.handler = lambda exchange: exchange.reply({}, 404)
    assert both_errors(fetch)[1].response == Missing("Response", "tapes do not store this type")


class Signup(pydantic.BaseModel):
    age: int = pydantic.Field(gt=0)
    name: str
    city: str
    code: str

    @pydantic.field_validator("name", "city")
    @classmethod
    def refuse(cls, text):
        if text == "custom":
            raise PydanticCustomError("taken", "{text} is taken", {"text": text})
        raise ValueError("too short")


def test_a_validation_error_keeps_its_details():
    error, found = both_errors(lambda: Signup(age=0, name="custom", city="x"))
    assert (found.error_count(), found.json()) == (4, error.json())
    error, found = both_errors(lambda: Signup.model_validate_json("{"))
    assert found.errors() == error.errors()


@dataclasses.dataclass
class Declined(Exception):
    code: int


@pytest.mark.parametrize(
    ("error", "name"),
    [
        (json.JSONDecodeError("No", "{", 1), "colno"),
        (subprocess.CalledProcessError(2, ["ls"], b"out"), "stdout"),
        (ssl.SSLCertVerificationError(1, "expired"), "errno"),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), "start"),
        (OSError(18, "No link", "a", None, "b"), "filename2"),
        (ModuleNotFoundError("No module", name="yaml"), "name"),
        (Declined(51), "code"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_error_keeps_its_state(error, name):
    assert getattr(both_errors(raising(error))[1], name) == getattr(error, name)


def chained(how):
    def fail():
        try:
            raise KeyError("private words")
        except KeyError as error:
            if how == "context":
                raise ValueError("outer")  # noqa: B904
            raise ValueError("outer") from (error if how == "cause" else None)

    return fail


@pytest.mark.parametrize("how", ["cause", "context", "suppressed"])
def test_an_error_keeps_its_cause_and_context(how):
    error, found = both_errors(chained(how))
    assert repr(found.__cause__) == repr(error.__cause__)
    assert type(found.__context__) is KeyError
    assert found.__suppress_context__ == error.__suppress_context__
    kept = how != "suppressed"
    assert found.__context__.args == ("private words",) * kept
    with mf.Tape(values=True) as tape, pytest.raises(ValueError, match="outer"):
        outside(chained(how))()
    assert ("private words" in json.dumps(saved(tape))) == kept


def test_a_group_keeps_its_members_and_their_chains_though_it_is_its_own_cause():
    inner, _ = both_errors(chained("suppressed"))
    group = ExceptionGroup("two", [inner, TimeoutError("late")])
    group.__cause__ = group
    first, second = both_errors(raising(group))[1].exceptions
    assert (repr(first), repr(second)) == ("ValueError('outer')", "TimeoutError('late')")
    assert chain_of(first) == [ValueError, KeyError]


@pytest.mark.parametrize(
    ("error", "ended_the_run"),
    [
        (ValueError("outer"), True),
        (KeyError("any words"), True),
        (TimeoutError("late"), True),
        (ValueError("other"), False),
    ],
    ids=repr,
)
def test_a_resume_knows_each_error_in_the_chain_that_ended_the_run(error, ended_the_run):
    group = ExceptionGroup("two", [both_errors(chained("suppressed"))[0], TimeoutError("late")])
    group.__cause__ = group

    def body(self):
        try:
            self.ship()
        except type(error):
            self.refund()
        raise group

    app = App(body, ship=Service(error, idempotent=True), refund=Service())
    with pytest.raises(ReplayMismatch if ended_the_run else ExceptionGroup) as caught:
        record(app)[0].resume(app)
    assert ("then called Service at 'refund'" in str(caught.value)) == ended_the_run
    assert (app.ship.calls, app.refund.calls) == ([None], [None])


def test_a_suppressed_group_keeps_the_classes_of_its_members():
    error = ValueError()
    error.__context__, error.__suppress_context__ = ExceptionGroup("a", [OSError("b")]), True
    [member] = both_errors(raising(error))[1].__context__.exceptions
    assert (type(member), member.args) == (OSError, ())


class Locked(Exception):
    def __str__(self):
        return f"locked: {self.lock.locked()}"


def test_an_error_that_cannot_be_rebuilt_is_refused():
    error = Locked()
    error.lock = threading.Lock()
    module = outside(raising(error))
    with pytest.raises(TapeError, match="Locked, which cannot be rebuilt"):
        record(module)[0].replay(module)
