"""An error that the callers of a `Batch` share says nothing of any one's item."""

import dataclasses
import errno
import json
import pickle
import traceback

import anyio
import httpx
import pydantic
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.models import ModelError
from tests.support import until, urllib_error

pytestmark = pytest.mark.anyio

ANN = "ann@example.test"


class Refusal(Exception):
    """Works its text and its advice out from its attributes."""

    def __init__(self, *, who):
        self.details = {"who": who, "busy": False}

    def __str__(self):
        return f"refused {self.details['who']}"

    @property
    def retryable(self):
        return self.details["busy"]


@dataclasses.dataclass(slots=True)
class Slotted(Exception):
    who: str


def raising(make):
    def step(items):
        raise make(max(items))

    return step


def with_a_note(text):
    error = LookupError()
    error.add_note(text)
    return error


def with_a_cause(text):
    error = RuntimeError("the step failed")
    error.__cause__, error.__context__ = ValueError(text), KeyError(text)
    error.__cause__.__context__ = error
    return error


def with_a_response(text, status=429):
    request = httpx.Request("GET", f"http://api/{text}")
    response = httpx.Response(status, text=text, request=request)
    return httpx.HTTPStatusError(text, request=request, response=response)


def with_a_request(text):
    return httpx.ConnectError(text, request=httpx.Request("POST", "http://api/", content=text))


FAULTS = {
    "message": int,
    "file name": lambda text: OSError(errno.ENOENT, "gone", text),
    "own text": lambda text: Refusal(who=text),
    "slots": Slotted,
    "note": with_a_note,
    "cause": with_a_cause,
    "group": lambda text: ExceptionGroup("some", [KeyError(text)]),
    "response": with_a_response,
    "request": with_a_request,
    "urllib": lambda text: urllib_error(429, text),
    "two built-in bases": type("Lost", (RuntimeError, ConnectionError), {}),
    "json": json.loads,
    "unicode": lambda text: (text + "é").encode("ascii"),
    "syntax": lambda text: compile(text + " (", "<item>", "eval"),
    "pydantic": pydantic.TypeAdapter(int).validate_python,
}


def error_of(step):
    try:
        step([ANN])
    except Exception as error:
        return error


async def beside_ann(pipeline):
    """The error and the tape of a caller whose item is merged with Ann's."""
    found = {}

    async def request(text):
        with mf.Tape(values=True) as tape, pytest.raises(Exception) as caught:  # noqa: PT011
            await pipeline.acall(text)
        found[text] = caught.value, tape

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(request, "7")
        tasks.start_soon(request, ANN)
    return found["7"]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("returned", [False, True], ids=["raised", "returned"])
async def test_a_caller_gets_the_class_and_none_of_anothers_item(fault, returned, tmp_path):
    step = raising(FAULTS[fault])
    batch = nn.Batch((lambda items: [error_of(step)] * 2) if returned else step, 2, 60)
    batch.step.external = True
    pipeline = nn.Sequential(batch)
    error, tape = await beside_ann(pipeline)
    kind = type(error_of(step))
    assert isinstance(error, kind)
    assert ANN not in repr([error, error.args, vars(error), traceback.format_exception(error)])
    assert any(" in step" in frame for frame in tape.entries[0].error.frames)
    tape.save(tmp_path / "run.jsonl")
    assert ANN not in (tmp_path / "run.jsonl").read_text()
    with pytest.raises(kind):
        await mf.Tape.load(tmp_path / "run.jsonl").areplay(pipeline)


@pytest.mark.parametrize(
    ("make", "read", "kept"),
    [
        (FAULTS["file name"], lambda e: (type(e), e.errno), (FileNotFoundError, errno.ENOENT)),
        (FAULTS["own text"], lambda e: e.retryable, False),
        (FAULTS["cause"], lambda e: type(e.__cause__), ValueError),
        (FAULTS["group"], lambda e: type(e.exceptions[0]), KeyError),
        (with_a_response, lambda e: (e.response.status_code, e.response.text), (429, "")),
        (with_a_response, lambda e: (e.request.url, e.response.url), ("", "")),
        (with_a_request, lambda e: (e.request.method, e.request.content), ("POST", b"")),
        (FAULTS["urllib"], lambda e: e.status, 429),
        (json.loads, lambda e: type(pickle.loads(pickle.dumps(e))), json.JSONDecodeError),
        (
            lambda text: ModelError(text, status=429, code="busy", retryable=True, retry_after=2),
            lambda e: (e.status, e.code, e.retryable, e.retry_after),
            (429, "busy", True, 2),
        ),
    ],
)
async def test_what_a_handler_goes_by_is_kept(make, read, kept):
    error, _ = await beside_ann(nn.Batch(raising(make), 2, 60))
    assert read(error) == kept


@pytest.mark.parametrize(
    ("make", "calls"),
    [
        (ConnectionError, 2),
        (TimeoutError, 1),
        (lambda text: OSError(ConnectionResetError(text)), 1),
        (lambda text: with_a_response(text, 500), 1),
    ],
)
@pytest.mark.parametrize("whole", [False, True], ids=["step", "batch"])
async def test_an_effect_in_doubt_is_not_made_again(make, calls, whole):
    batches = []

    def charge(items):
        batches.append(items)
        raise make(ANN)

    batch = nn.Batch(charge, 2, 60)
    (batch if whole else batch.step).external = True
    await beside_ann(nn.Retry(batch, attempts=2, backoff=0))
    assert len(batches) == calls


async def test_callers_do_not_see_each_others_notes():
    def first(text):
        raise ValueError(text)

    error, _ = await beside_ann(nn.Fallback(first, nn.Batch(raising(int), 2, 60)))
    assert error.__notes__[1:] == ["The branch 0 also failed: ValueError: 7"]


async def test_the_item_of_a_caller_that_has_left_is_kept_back_too():
    ann, left = anyio.CancelScope(), []

    async def step(items):
        ann.cancel()
        await until(lambda: left)
        raise ValueError(items)

    async def leave():
        with ann:
            await batch.acall(ANN)
        left.append(True)

    batch = nn.Batch(step, 2, 60)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(leave)
        with pytest.raises(ValueError, match="left out") as caught:
            await batch.acall("7")
    assert ANN not in str(caught.value)


async def test_an_error_hook_on_the_step_and_a_lone_caller_get_the_whole_error():
    batch, seen = nn.Batch(raising(int), 2, 60), []
    batch.step.register_forward_error_hook(lambda *given: seen.append(str(given[-1])))
    await beside_ann(batch)
    assert ANN in seen[0]
    with pytest.raises(ValueError, match=ANN):
        await nn.Batch(raising(int), 1).acall(ANN)


async def test_a_replay_gives_the_recorded_error_with_what_it_says_of_the_one_item():
    pipeline = nn.Sequential(nn.Batch(raising(KeyError), 2, 60))
    error, tape = await beside_ann(pipeline)
    with pytest.raises(KeyError) as caught:
        await tape.areplay(pipeline)
    assert str(caught.value) == str(error)
    assert "For this item alone, it said: '7'" in caught.value.__notes__
