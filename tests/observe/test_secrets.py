"""One request, with a different marker in each place, seen by all three observers."""

import base64
import gzip
import logging
import re

import httpx
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, ChatModel, ModelError, ToolError
from msgflux.cli import main
from msgflux.http import HTTP
from msgflux.observe import FlightRecorder, LoggingHooks, OpenTelemetryHooks, find_tapes
from msgflux.serve import EventStreamResponse
from tests.support.model_server import ModelServer, call, refuses, says

CONTENT = {"prompt", "search", "reply", "exception", "ssn"}


class Ask(nn.Module):
    def __init__(self, url):
        super().__init__()
        self.api = HTTP(url, headers={"Authorization": "Bearer MARK-key-0123"})

    async def aforward(self, prompt, password, ssn):
        mf.annotate(access_token="MARK-attribute")
        await self.api.acall(
            "POST",
            "/ask?api_key=MARK-query&q=MARK-search",
            params={"token": "MARK-param"},
            headers={"Cookie": "MARK-cookie", "X-Api-Key": "MARK-header"},
            json={"prompt": prompt},
        )
        raise RuntimeError("MARK-exception for MARK-key-0123 at db://me:MARK-url@host")


@pytest.fixture
def outputs(server, provider, exporter, caplog, tmp_path):
    caplog.set_level(logging.DEBUG, "msgflux.calls")
    server.handler = lambda exchange: exchange.reply(
        {"text": "MARK-reply"}, headers={"Set-Cookie": "MARK-session"}
    )

    async def outputs(**options):
        ask, recorder = Ask(server.url), FlightRecorder(tmp_path, **options)
        hooks = [LoggingHooks(**options), OpenTelemetryHooks(provider, **options), recorder]
        context = mf.ExecutionContext(hooks=hooks, metadata={"api_key": "MARK-metadata"})
        with context, pytest.raises(RuntimeError):
            await ask.acall("MARK-prompt", "MARK-argument", "MARK-ssn")
        await ask.api.aclose()
        recorder.close()
        assert "MARK" not in repr([ask, *hooks])
        [file] = tmp_path.iterdir()
        text = gzip.decompress(file.read_bytes()).decode()
        return [
            repr([vars(record) for record in caplog.records if record.name == "msgflux.calls"]),
            "".join(span.to_json() for span in exporter.get_finished_spans()),
            text + repr(list(map(base64.b64decode, re.findall('"base64":"(.*?)"', text)))),
        ]

    return outputs


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({}, set()),
        ({"error_messages": True}, {"exception"}),
        ({"values": True}, CONTENT),
        ({"values": True, "redact": mf.Redactor(keys=["ssn"])}, CONTENT - {"ssn"}),
        ({"error_messages": True, "redact": mf.Redactor(patterns=["MARK-exc"])}, set()),
    ],
)
async def test_only_what_was_asked_for_is_disclosed(outputs, options, shown):
    for text in await outputs(**options):
        assert set(re.findall("MARK-([a-z]+)", text)) == shown
        assert "RuntimeError" in text
        assert re.search(r"test_secrets\.py:\d+ in aforward", text)


@pytest.mark.anyio
@pytest.mark.parametrize(("messages", "shown"), [(False, set()), (True, {"exception"})])
async def test_a_recorder_that_watches_alone_discloses_no_more(server, tmp_path, messages, shown):
    ask, recorder = Ask(server.url), FlightRecorder(tmp_path, error_messages=messages)
    context = mf.ExecutionContext(hooks=[recorder], metadata={"api_key": "MARK-metadata"})
    with context, pytest.raises(RuntimeError):
        await nn.Sequential(ask).acall("MARK-prompt", "MARK-argument", "MARK-ssn")
    await ask.api.aclose()
    recorder.close()
    [file] = tmp_path.iterdir()
    text = gzip.decompress(file.read_bytes()).decode()
    assert set(re.findall("MARK-([a-z]+)", text)) == shown
    assert '"path":"0.api"' in text


@pytest.mark.anyio
async def test_logs_spans_and_recordings_can_be_joined(outputs, caplog, exporter, tmp_path):
    await outputs()
    logged = {(r.trace_id, r.call_id) for r in caplog.records if r.name == "msgflux.calls"}
    spans = [span.attributes for span in exporter.get_finished_spans()]
    [tape] = find_tapes(tmp_path, trace_id=spans[0]["msgflux.trace_id"])
    assert len(logged) == 2
    assert {(span["msgflux.trace_id"], span["msgflux.call_id"]) for span in spans} == logged
    assert {(tape.id, entry.id) for entry in tape.entries} == logged


@pytest.mark.anyio
@pytest.mark.parametrize("status", [200, 307, 404, None])
async def test_a_key_in_a_models_path_is_disclosed_nowhere(
    server, provider, exporter, caplog, tmp_path, status
):
    def answer(exchange):
        exchange.close_connection = True
        if status is not None:
            exchange.reply({"error": {"message": f"No route {exchange.path}"}}, status)

    caplog.set_level(logging.DEBUG)
    server.handler, recorder = answer, FlightRecorder(tmp_path, values=True)
    model = ChatModel("m", base_url=f"{server.url}/MARK4k9XqLm27Zp/v1", api_key="", max_retries=0)
    hooks = [LoggingHooks(values=True), OpenTelemetryHooks(provider, values=True), recorder]
    with mf.ExecutionContext(hooks=hooks), pytest.raises(ModelError) as caught:
        await model.acall("Hi")
    await model.aclose()
    recorder.close()
    [file] = tmp_path.iterdir()
    for text in (
        str(caught.value),
        repr(model),
        repr([vars(record) for record in caplog.records]),
        "".join(span.to_json() for span in exporter.get_finished_spans()),
        gzip.decompress(file.read_bytes()).decode(),
    ):
        assert f"{server.url}/[redacted]/v1" in text
        assert "MARK" not in text


@pytest.mark.anyio
@pytest.mark.parametrize("ending", ["The MARK-answer.", refuses(400, "MARK-refusal")])
async def test_by_default_an_agents_request_discloses_nothing_but_its_answer(
    server, provider, exporter, caplog, tmp_path, ending
):
    caplog.set_level(logging.DEBUG, "msgflux")
    server.handler = lambda exchange: exchange.reply({"error": "MARK-body"}, 404)
    api = HTTP(f"{server.url}/bot12:MARK-path4k9XqLm27ZpRtV8w", headers={"X-Key": "MARK-header"})

    async def account(user: str) -> str:
        headers = {"X-Vault-Token": "MARK-vault"}
        try:
            await api.acall("GET", "/users?q=MARK-search&jwt=MARK-query", headers=headers)
        except httpx.HTTPStatusError as error:
            raise ToolError(f"MARK-error for {user}: {error}") from error

    def note() -> str:
        return "MARK-result"

    tape, recorder = mf.Tape(), FlightRecorder(tmp_path / "tapes", sample=1)
    hooks = [LoggingHooks(), OpenTelemetryHooks(provider), recorder, tape]
    with ModelServer() as models:
        calls = [
            call("account", user="MARK-user"),
            call("note"),
            call("expert", prompt="MARK-task"),
        ]
        models.script(says(calls=calls), "MARK-inner", ending)
        model = models.model(api_key="MARK-key-0123")
        tools = {"account": account, "note": note, "expert": Agent(model)}
        agent = Agent(model, instructions="MARK-instructions", tools=tools)
        with mf.ExecutionContext(hooks=hooks, metadata={"GITHUB_TOKEN": "MARK-metadata"}):
            response = EventStreamResponse(agent, "MARK-prompt")
        client = httpx.AsyncClient(transport=httpx.ASGITransport(response))
        stream = (await client.get("http://127.0.0.1/")).text
        for one in (client, model, api):
            await one.aclose()
    recorder.close()
    [recording], saved = (tmp_path / "tapes").iterdir(), tmp_path / "run.jsonl"
    tape.save(saved)
    for command in ("view", "export"):
        with pytest.raises(SystemExit, match="0"):
            main([command, str(recording), "--output", str(tmp_path / command)])
    for text in (
        repr([vars(record) for record in caplog.records if record.name.startswith("msgflux")]),
        "".join(span.to_json() for span in exporter.get_finished_spans()),
        gzip.decompress(recording.read_bytes()).decode(),
        tape._repr_html_(),
        *(path.read_text() for path in (saved, tmp_path / "view", tmp_path / "export")),
    ):
        assert re.findall("MARK-[a-z]+", text) == []
        assert "StatusError" in text
    shown = set(re.findall("MARK-([a-z]+)", stream))
    assert shown == ({"answer"} if isinstance(ending, str) else set())
