import importlib
import json
import math
import sys
from dataclasses import dataclass
from datetime import date

import anyio
import httpx
import numpy as np
import pydantic
import pytest
from fastapi import BackgroundTasks, FastAPI
from starlette.background import BackgroundTask

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import MissingDependencyError
from msgflux.models import ToolCall
from msgflux.serve import EventStreamResponse
from tests.support.web import events_in

pytestmark = pytest.mark.anyio


class Connection:
    """The server's side of ASGI. From version 2.4, sending to a lost client raises."""

    def __init__(self, spec="2.3", headers=()):
        self.spec, self.headers = spec, headers
        self.sent = []
        self.gone = anyio.Event()
        self._request = [{"type": "http.request"}]

    async def receive(self):
        if self._request:
            return self._request.pop()
        await self.gone.wait()
        return {"type": "http.disconnect"}

    async def send(self, message):
        if not self.gone.is_set():
            self.sent.append(message)
        elif self.spec == "2.4":
            raise BrokenPipeError

    async def serve(self, response):
        scope = {"type": "http", "asgi": {"spec_version": self.spec}, "headers": self.headers}
        with anyio.fail_after(10):
            await response(scope, self.receive, self.send)
        return self

    @property
    def text(self):
        return b"".join(message["body"] for message in self.sent[1:]).decode()

    @property
    def events(self):
        return events_in(self.text)


class Endless:
    """Emits its values, and then waits to be cancelled."""

    def __init__(self, values):
        self.values = values
        self.stopped = False

    async def __call__(self):
        try:
            for value in self.values:
                await mf.aemit(value)
            await anyio.sleep_forever()
        finally:
            self.stopped = True


async def spell(word):
    await mf.aemit("starting")
    for letter in word:
        await mf.aemit(letter, type="delta")
    return word


def spell_plainly(word):
    mf.emit("starting")
    for letter in word:
        mf.emit(letter, type="delta")
    return word


@pytest.mark.parametrize("fn", [spell, spell_plainly, nn.Retry(spell)])
async def test_events_are_followed_by_one_result(fn):
    client = await Connection().serve(EventStreamResponse(fn, "hi"))
    assert client.text == (
        "id: 0\n\n"
        'id: 1\nevent: progress\ndata: "starting"\n\n'
        'id: 2\nevent: delta\ndata: "h"\n\n'
        'id: 3\nevent: delta\ndata: "i"\n\n'
        'id: 4\nevent: result\ndata: "hi"\n\n'
    )
    assert [message["more_body"] for message in client.sent[1:]] == [True] * 4 + [False]


async def test_a_browsers_first_id_comes_with_data_since_firefox_drops_it_otherwise():
    browser = Connection(headers=[(b"accept", b"text/event-stream")])
    await browser.serve(EventStreamResponse(lambda: 7))
    assert browser.text.startswith("id: 0\nevent: stream-opened\ndata: null\n\nid: 1\n")


@pytest.mark.parametrize(("last_id", "status", "runs"), [(b"0", 204, 0), (b"", 201, 1)])
async def test_a_reconnection_runs_only_the_background_task(last_id, status, runs):
    calls, cleaned = [], []
    background = BackgroundTask(cleaned.append, True)
    response = EventStreamResponse(
        calls.append, 1, headers={"X-Id": "7"}, status_code=201, background=background
    )
    client = await Connection(headers=[(b"last-event-id", last_id)]).serve(response)
    assert (client.sent[0]["status"], len(calls), cleaned) == (status, runs, [True])
    assert (b"x-id", b"7") in client.sent[0]["headers"]
    assert len(client.events) == runs


async def test_headers_can_be_added_and_replaced():
    response = EventStreamResponse(spell, "", headers={"Cache-Control": "private", "X-Id": "7"})
    start = (await Connection().serve(response)).sent[0]
    assert start["status"] == 200
    assert sorted(start["headers"]) == [
        (b"cache-control", b"private"),
        (b"content-type", b"text/event-stream; charset=utf-8"),
        (b"x-accel-buffering", b"no"),
        (b"x-id", b"7"),
    ]


@pytest.mark.parametrize("kind", [ValueError, ConnectionResetError, TimeoutError])
async def test_a_failure_is_logged_and_its_text_is_not_sent(kind, caplog):
    async def fail():
        await mf.aemit(1)
        raise kind("the password is " + "2retnuh"[::-1])

    client = await Connection().serve(EventStreamResponse(fail))
    assert client.events == [("progress", 1), ("error", {"type": kind.__name__})]
    assert client.sent[-1]["more_body"] is False
    [record] = caplog.records
    assert (record.name, f"{kind.__name__}, raised at" in record.getMessage()) == ("msgflux", True)
    assert "hunter2" not in caplog.text


async def test_a_call_cannot_emit_a_false_ending():
    async def pretend():
        await mf.aemit(1, type="result")
        await mf.aemit(2, type="error")

    client = await Connection().serve(EventStreamResponse(pretend))
    assert client.events == [("emitted-result", 1), ("emitted-error", 2), ("result", None)]


@dataclass
class Scores:
    values: object


class Reading(pydantic.BaseModel, arbitrary_types_allowed=True, ser_json_inf_nan="constants"):
    level: float
    day: date
    key: pydantic.SecretStr
    series: np.ndarray


BREAKS = "a\n\nevent: result\r\ndata: 1\r\u2028\x85 é 🙂 NaN"


@pytest.mark.parametrize(
    ("value", "received"),
    [
        pytest.param(BREAKS, BREAKS, id="line breaks"),
        pytest.param("\ud83d", "\ud83d", id="half a character"),
        ([math.nan, math.inf, -math.inf, 2**80], [None, None, None, 2**80]),
        ({1: (np.float32(0.5), np.int64(2), np.True_)}, {"1": [0.5, 2, True]}),
        (np.array([[1.0, np.nan]]), [[1.0, None]]),
        (Scores(nn.Parameter(np.ones(2))), {"values": [1.0, 1.0]}),
        (mf.tensor(3.0), 3.0),
        (b"\x00\x01\x02", "AAEC"),
        (
            Reading(level=math.nan, day=date(2024, 2, 29), key="k", series=np.arange(2)),
            {"level": None, "day": "2024-02-29", "key": "**********", "series": [0, 1]},
        ),
    ],
)
async def test_data_is_one_line_of_json(value, received):
    async def give():
        await mf.aemit(value)
        return value

    client = await Connection().serve(EventStreamResponse(give))
    assert client.events == [("progress", received), ("result", received)]


LOOP = []
LOOP.append(LOOP)


@pytest.mark.parametrize("value", [object(), LOOP, Scores(print)])
async def test_what_cannot_be_encoded_ends_in_an_error(value, caplog):
    work = Endless([1, value, 2])
    emitted = await Connection().serve(EventStreamResponse(work))
    returned = await Connection().serve(EventStreamResponse(lambda: value))
    assert [name for name, _ in emitted.events] == ["progress", "error"]
    assert [name for name, _ in returned.events] == ["error"]
    assert work.stopped
    assert len(caplog.records) == 2


async def test_silence_is_filled_with_pings():
    pinged = anyio.Event()

    class Patient(Connection):
        async def send(self, message):
            await super().send(message)
            if self.text.count(": ping\n\n") == 2:
                pinged.set()

    client = await Patient().serve(EventStreamResponse(pinged.wait, ping=0.001))
    assert client.text.startswith("id: 0\n\n: ping\n\n: ping\n\n")
    assert client.events == [("result", None)]


async def test_events_that_are_withheld_do_not_put_off_a_ping():
    client = Connection()

    async def work():
        while ": ping" not in client.text:
            await mf.aemit(ToolCall(id="1", name="search"), type="tool_call")

    await client.serve(EventStreamResponse(work, ping=0.05))
    assert client.events == [("result", None)]


async def test_pings_lose_no_event():
    async def count():
        for i in range(200):
            await anyio.sleep(0.0001 * (i % 3))
            await mf.aemit(i)

    client = await Connection().serve(EventStreamResponse(count, ping=0.0001))
    assert [data for _, data in client.events] == [*range(200), None]


@pytest.mark.parametrize("spec", ["2.0", "2.3", "2.4"])
@pytest.mark.parametrize("values", [[], range(10**9)], ids=["silent", "flowing"])
async def test_a_disconnect_stops_the_work_before_the_background_task(spec, values, caplog):
    work, client, seen = Endless(values), Connection(spec), []

    async def leave_and_work():
        client.gone.set()
        await work()

    background = BackgroundTask(lambda: seen.append(work.stopped))
    await client.serve(EventStreamResponse(leave_and_work, background=background))
    assert seen == [True]
    assert not caplog.records


async def test_a_failed_send_alone_stops_the_work(caplog):
    class Broken(Connection):
        async def send(self, message):
            if b"event:" in message.get("body", b""):
                raise BrokenPipeError

    work = Endless([1])
    await Broken("2.4").serve(EventStreamResponse(work))
    assert work.stopped
    assert not caplog.records


async def test_a_fault_of_the_server_is_raised_as_itself():
    class Faulty(Connection):
        async def send(self, message):
            if b"event:" in message.get("body", b""):
                raise RuntimeError("bad message")

    work = Endless([1])
    with pytest.raises(RuntimeError, match="bad message"):
        await Faulty().serve(EventStreamResponse(work))
    assert work.stopped


async def test_a_stalled_client_holds_the_call_back_until_the_server_cancels():
    class Stalled(Connection):
        async def send(self, message):
            if b"event:" in message.get("body", b""):
                await anyio.sleep_forever()

    numbers = iter(range(1000))
    work = Endless(numbers)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Stalled().serve, EventStreamResponse(work))
        await anyio.wait_all_tasks_blocked()
        tasks.cancel_scope.cancel()
    assert work.stopped
    assert 64 <= next(numbers) < 70


def request_id():
    with mf.Tape() as tape:
        return tape.metadata["id"]


async def test_the_call_runs_in_the_context_in_which_the_response_was_made():
    with mf.ExecutionContext(metadata={"id": "made"}):
        response = EventStreamResponse(request_id)
    with mf.ExecutionContext(metadata={"id": "sent"}):
        client = await Connection().serve(response)
    assert client.events == [("result", "made")]


async def test_a_plain_fastapi_endpoint_keeps_its_context_and_background_tasks():
    app, done = FastAPI(), []

    @app.get("/", response_class=EventStreamResponse)
    def endpoint(tasks: BackgroundTasks):
        tasks.add_task(done.append, True)
        with mf.ExecutionContext(metadata={"id": "r1"}):
            return EventStreamResponse(request_id)

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        assert events_in((await client.get("http://app/")).text) == [("result", "r1")]
    assert done == [True]
    assert "text/event-stream" in json.dumps(app.openapi())


@pytest.mark.parametrize("ping", [0, -1, math.nan, "15"])
def test_a_bad_ping_is_refused_at_once(ping):
    with pytest.raises(mf.MsgfluxError, match="ping"):
        EventStreamResponse(spell, ping=ping)


def test_what_is_not_callable_is_refused_at_once():
    with pytest.raises(TypeError, match="a module or a function"):
        EventStreamResponse("hello")


@pytest.mark.parametrize(
    ("absent", "error", "told"),
    [
        ("starlette.background", MissingDependencyError, "pip install starlette"),
        ("anyio", ModuleNotFoundError, "anyio"),
    ],
)
def test_a_missing_starlette_is_named_and_not_blamed_for_another(monkeypatch, absent, error, told):
    monkeypatch.setitem(sys.modules, absent, None)
    for name in ("msgflux.serve", "msgflux.serve._response"):
        monkeypatch.delitem(sys.modules, name)
    with pytest.raises(error, match=told):
        importlib.import_module("msgflux.serve")
