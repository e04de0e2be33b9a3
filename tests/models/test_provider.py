"""`ProviderModel`, through the providers' own SDKs, against scripted servers on loopback."""

import asyncio
import copy
import gc
import json
import os
import pickle
import subprocess
import sys
import threading
from functools import partial

import anyio
import pytest
from pydantic import BaseModel
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import (
    Agent,
    ContextOverflowError,
    Conversation,
    Message,
    ModelError,
    OutputError,
    ProviderModel,
    Usage,
    image_part,
    usage,
)
from msgflux.errors import ArgumentError, MissingDependencyError, UsageError
from tests.support import until
from tests.support.model_server import (
    answers,
    call,
    chunk,
    hangs_up,
    listen,
    refuses,
    says,
    streams,
)
from tests.support.provider_servers import THINKING, claude, gemini, text, tool_use

pytestmark = [
    pytest.mark.anyio,
    # The names choose the features of a request, which a model's retirement does not change.
    pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning"),
]

CLAUDE, GEMINI = "anthropic:claude-haiku-4-5", "google:gemini-3-flash-preview"
KEY = "made-up-key-for-tests"
PNG = b"\x89PNG not really"


class Forecast(BaseModel):
    swell_metres: float


def tide(port: str) -> str:
    """The next high tide."""
    return "06:40"


@pytest.fixture
def make(provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
    for name in "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "GEMINI_API_KEY":
        monkeypatch.delenv(name, raising=False)

    def model(name=CLAUDE, **options):
        made.append(ProviderModel(name, base_url=provider.url, backoff=0, **options))
        return made[-1]

    made = []
    yield model
    closing = threading.Thread(target=lambda: [one.close() for one in made])
    closing.start()
    closing.join()


async def run(step, *args, streamed, **options):
    if streamed:
        return (await listen(step, *args, **options))[1]
    return await step.acall(*args, **options)


def claude_error(status, kind, message, headers=None):
    return answers({"type": "error", "error": {"type": kind, "message": message}}, status, headers)


async def test_text_is_the_same_whole_and_streamed(provider, make):
    provider.otherwise = claude(text("At 06:40 today."))
    model = make(max_tokens=50, api_key=KEY)
    with mf.Tape() as tape:
        whole = await model.acall("When?")
    assert await listen(model, "When?") == (["At", " 06:40", " today."], whole)
    assert whole.message == Message(role="assistant", content="At 06:40 today.")
    assert whole.usage == usage(tape) == Usage(input_tokens=10, output_tokens=5, cached_tokens=6)
    facts = tape.entries[0].attributes
    assert (facts["gen_ai.provider.name"], facts["server.port"]) == (
        "anthropic",
        provider.server_port,
    )
    assert (provider.bodies[0]["max_tokens"], KEY in str(provider.requests[0][2])) == (50, True)
    assert provider.accepted == 1


@pytest.mark.parametrize("streamed", [False, True])
async def test_signed_thinking_goes_back_whole_also_after_json(provider, make, streamed):
    asks = tool_use("tide", port="Brest")
    provider.script(claude(THINKING, asks), claude(text("At 06:40.")), claude(text("Yes.")))
    agent, conversation = Agent(make(), instructions="Be brief.", tools=[tide]), Conversation()
    assert await run(agent, "When?", conversation=conversation, streamed=streamed) == "At 06:40."
    await agent.acall("Sure?", conversation=Conversation.from_json(conversation.to_json()))
    for body in provider.bodies[1:]:
        assert body["messages"][1]["content"] == [THINKING, asks]
        assert body["messages"][2]["content"][0]["tool_use_id"] == asks["id"]
        assert "Be brief." in str(body["system"])


async def test_a_message_that_was_rewritten_goes_back_as_it_now_is(provider, make):
    provider.script(claude(THINKING, text("Call 555.")), claude(text("Yes.")))
    model = make()
    said = (await model.acall("Who?")).message.model_copy(update={"content": "Call us."})
    await model.acall(
        [{"role": "user", "content": "Who?"}, said, Message(role="user", content="?")]
    )
    assert provider.bodies[1]["messages"][1]["content"] == [text("Call us.")]


@pytest.mark.parametrize("streamed", [False, True])
async def test_gemini_calls_a_tool_gets_its_signature_back_and_gives_typed_output(
    provider, make, streamed
):
    asks = {"functionCall": {"name": "tide", "args": {"port": "Brest"}}}
    early, final = (
        {"functionCall": {"name": "final_answer", "args": {"swell_metres": n}}} for n in (9, 2)
    )
    provider.script(gemini({**early, "thoughtSignature": "c2VhbGVk"}, asks), gemini(final))
    agent = Agent(make(GEMINI, api_key=KEY), tools=[tide], output_type=Forecast)
    with mf.Tape() as tape:
        assert await run(agent, "Swell?", streamed=streamed) == Forecast(swell_metres=2)
    _, said, result = provider.bodies[1]["contents"]
    (part,) = said["parts"]
    assert (part["functionCall"]["name"], part["thoughtSignature"]) == ("tide", "c2VhbGVk")
    assert "06:40" in str(result["parts"][0]["functionResponse"])
    assert usage(tape) == Usage(input_tokens=20, output_tokens=50, reasoning_tokens=40)


async def test_gemini_streams_its_text_but_not_its_thoughts(provider, make):
    provider.script(gemini({"text": "Hm.", "thought": True}, {"text": "At"}, {"text": " 06:40."}))
    deltas, reply = await listen(make(GEMINI), "When?")
    assert (deltas, reply.message.text) == (["At", " 06:40."], "At 06:40.")


async def test_without_tools_the_provider_enforces_the_schema(provider, make):
    provider.script(claude(text('{"swell_metres": 2}')))
    assert await Agent(make(), output_type=Forecast).acall("Swell?") == Forecast(swell_metres=2)
    assert "swell_metres" in provider.bodies[0]["output_config"]["format"]["schema"]["properties"]
    assert "swell_metres" in str(provider.bodies[0]["system"])


async def test_an_image_is_sent_and_never_fetched_from_here(provider, make):
    provider.script(claude(text("A boat.")), gemini({"text": "A boat."}))
    remote, inline = image_part(f"{provider.url}/boat"), image_part(PNG, detail="low")
    await Agent(make()).acall(["What is it?", remote, inline])
    await Agent(make(GEMINI)).acall(["What is it?", inline])
    with pytest.raises(ArgumentError, match="pass its bytes to image_part"):
        await Agent(make(GEMINI)).acall(["What is it?", remote])
    first, second = provider.bodies
    sources = [part["source"] for part in first["messages"][0]["content"][1:]]
    assert (sources[0]["url"], sources[1]["media_type"]) == (f"{provider.url}/boat", "image/png")
    assert "inlineData" in second["contents"][0]["parts"][1]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("name", "step", "told"),
    [
        (CLAUDE, claude(text("Send us"), stop="max_tokens"), "cut off"),
        (CLAUDE, claude(text("Send us"), stop="refusal"), "declined"),
        (GEMINI, gemini({"text": "Send us"}, finish="MAX_TOKENS"), "cut off"),
        (GEMINI, gemini({"text": "Send us"}, finish="SAFETY"), "declined"),
    ],
    ids=range(4),
)
async def test_an_agent_takes_no_partial_answer(provider, make, name, step, told, streamed):
    provider.script(step)
    with pytest.raises(OutputError, match=told) as caught:
        await run(Agent(make(name)), "What?", streamed=streamed)
    assert caught.value.partial == "Send us"


@pytest.mark.parametrize("name", [CLAUDE, GEMINI, "openai:gpt-5"])
@pytest.mark.parametrize("step", [refuses(503), hangs_up], ids=["503", "lost"])
async def test_there_is_one_layer_of_retries(provider, make, name, step):
    provider.otherwise = step
    with pytest.raises(ModelError, match="Gave up after attempt 3") as caught:
        await nn.Retry(make(name), backoff=0).acall("Hi")
    assert isinstance(caught.value, ConnectionError) == (step is hangs_up)
    assert len(provider.requests) == 3


@pytest.mark.parametrize(
    ("step", "kind", "told"),
    [
        (claude_error(400, "invalid", "prompt is too long: 9 > 8"), ContextOverflowError, "9 > 8"),
        (claude_error(401, "authentication_error", f"Not {KEY}."), ModelError, "Check that the"),
        (claude_error(400, "invalid", f"Bad {KEY}."), ModelError, r"Bad \[redacted\]"),
        (claude_error(404, "not_found_error", "model"), ModelError, "the model's name"),
        (claude_error(500, "api_error", "No.", {"x-should-retry": "false"}), ModelError, "500"),
    ],
    ids=range(5),
)
async def test_a_refusal_is_one_of_our_errors(provider, make, step, kind, told):
    provider.script(step)
    with pytest.raises(kind, match=told) as caught:
        await make(api_key=KEY).acall("Hi")
    assert KEY not in str(caught.value)
    assert (caught.value.retryable, len(provider.requests)) == (False, 1)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", [CLAUDE, GEMINI, "openai:gpt-5"])
@pytest.mark.parametrize("body", [b"<html>Sign in</html>", {"hello": 1}], ids=["page", "json"])
async def test_another_kind_of_server_points_to_the_address(provider, make, body, name, streamed):
    provider.otherwise = answers(body)
    with pytest.raises(ModelError, match="base_url"):
        await run(make(name, max_retries=0), "Hi", streamed=streamed)


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}


@pytest.mark.parametrize("then", [(), (OVERLOADED,)], ids=["ends", "error"])
async def test_a_broken_stream_is_tried_again_only_before_its_first_text(provider, make, then):
    provider.script(*(claude(text("At 06:40."), events=n, then=then) for n in (1, 3)))
    heard = []
    with pytest.raises(ModelError) as caught:
        await listen(make(), "When?", heard=heard)
    assert heard == [caught.value.partial.message.text] == ["At"]
    assert (caught.value.retryable, len(provider.requests)) == (False, 2)


async def test_a_deadline_and_a_cancellation_end_the_request(provider, make):
    provider.otherwise = lambda exchange: exchange.rfile.read(1)  # until the client hangs up
    with pytest.raises(TimeoutError, match="claude-haiku") as caught:
        await make(timeout=0.05, max_retries=0).acall("Hi")
    assert isinstance(caught.value, ModelError)
    asked = len(provider.requests)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(make().acall, "Hi")
        await until(lambda: len(provider.requests) > asked)
        tasks.cancel_scope.cancel()
    await until(lambda: not provider.connections)


async def test_a_conversation_moves_between_kinds_of_model_and_each_gets_only_its_own(
    provider, make
):
    down = refuses(400, "Down.")
    provider.script(
        *(says(calls=[call("tide", port="Brest")], reasoning_content="Ask."), down),
        *(claude(THINKING, tool_use("tide", port="Vigo")), says("At 06:40.")),
        *(down, claude(text("Yes."))),
    )
    agent, conversation = Agent(nn.Fallback(provider.model(), make()), tools=[tide]), Conversation()
    assert await agent.acall("When?", conversation=conversation) == "At 06:40."
    assert await agent.acall("Sure?", conversation=conversation) == "Yes."
    *_, to_chat, to_claude = map(json.dumps, provider.bodies)
    assert ["Ask." in to_chat, THINKING["thinking"] in to_chat] == [True, False]
    assert ["Ask." in to_claude, THINKING["signature"] in to_claude] == [False, True]
    for sent in to_chat, to_claude:
        assert ("Brest" in sent, "Vigo" in sent, "msgflux_source" in sent) == (True, True, False)


def test_a_tape_has_no_key_and_replays_without_one_at_the_same_settings(
    provider, make, monkeypatch, tmp_path
):
    def build(**settings):
        model = ProviderModel(CLAUDE, extra_headers={"X-Api-Token": "gateway-secret"}, **settings)
        return Agent(model, tools={"leak": lambda: f"{KEY} gateway-secret"})

    provider.script(claude(THINKING, tool_use("leak")), claude(text("Done.")))
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    agent = build()
    with agent.model, mf.Tape(values=True) as tape:
        agent("Go.")
    tape.save(path := tmp_path / "run.jsonl")
    assert not any(secret in path.read_text() for secret in (KEY, "gateway-secret"))
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert mf.Tape.load(path).replay(build()) == "Done."
    with pytest.raises(mf.ReplayMismatch, match="max_tokens"):
        mf.Tape.load(path).replay(build(max_tokens=9))
    assert len(provider.requests) == 2


def test_one_model_serves_any_loop_survives_closing_and_closes_when_dropped(provider, make):
    provider.otherwise = claude(text("Hi."))
    given = AnthropicProvider(api_key=KEY, base_url=provider.url)
    model = ProviderModel(AnthropicModel("claude-haiku-4-5", provider=given))
    for ask in model, copy.deepcopy(model), partial(anyio.run, model.acall, backend="trio"):
        assert ask("?").message.text == asyncio.run(model.acall("?")).message.text == "Hi."
    assert provider.accepted == 1
    model.close()
    asyncio.run(until(lambda: not provider.connections))
    assert model("?").message.text == "Hi."
    with pytest.raises(UsageError, match="Give ProviderModel a name"):
        pickle.dumps(model)
    del model, ask
    gc.collect()
    asyncio.run(until(lambda: not provider.connections))


def test_a_named_model_can_be_pickled(provider, make):
    provider.script(claude(text("Hi.")))
    with pickle.loads(pickle.dumps(make(api_key=KEY, max_tokens=9))) as model:
        model("?")
    assert (provider.bodies[0]["max_tokens"], KEY in str(provider.requests[0][2])) == (9, True)


@pytest.mark.parametrize(
    ("name", "variable"),
    [(CLAUDE, "ANTHROPIC_API_KEY"), (GEMINI, "GOOGLE_API_KEY"), ("openai:gpt-5", "OPENAI_API_KEY")],
)
def test_the_environments_key_does_not_follow_base_url(provider, make, monkeypatch, name, variable):
    monkeypatch.setenv(variable, KEY)
    provider.script(refuses(401))
    with pytest.raises(ModelError, match="no key is sent but api_key"):
        make(name)("Hi")
    assert KEY not in f"{provider.requests[0][1]} {provider.requests[0][2]}"


def test_a_model_object_may_not_take_openais_key_elsewhere(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    given = OpenAIResponsesModel("m", provider=OpenAIProvider(base_url=provider.base_url))
    assert ProviderModel(given).model == "m"  # OPENAI_BASE_URL names this server
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(ArgumentError, match=r"would send OPENAI_API_KEY to 127\.0\.0\.1"):
        ProviderModel(given)


@pytest.mark.parametrize(
    ("attempt", "kind", "told"),
    [
        (
            lambda: ProviderModel(CLAUDE)("Hi"),
            ModelError,
            "Pass api_key=, or set ANTHROPIC_API_KEY",
        ),
        (lambda: ProviderModel("claude"), ArgumentError, 'Write "provider:model"'),
        (lambda: ProviderModel("antropic:claude"), ArgumentError, "no provider 'antropic'"),
        (lambda: ProviderModel("cohere:command"), MissingDependencyError, r"pip install.*\[cohere"),
        (lambda: ProviderModel(len), UsageError, "no model of pydantic-ai"),
        (lambda: ProviderModel(CLAUDE, temprature=0), ArgumentError, "no setting 'temprature'"),
        (
            lambda: ProviderModel("azure:m", base_url="http://127.0.0.1:9"),
            ArgumentError,
            "takes no base_url",
        ),
        (lambda: ProviderModel("gateway/openai:m", api_key=KEY), ArgumentError, "takes no api_key"),
        (
            lambda: ProviderModel(CLAUDE, api_key=KEY)(Message(role="tool", tool_call_id="a")),
            ArgumentError,
            "no earlier message makes",
        ),
        (
            lambda: Agent(ProviderModel(CLAUDE, api_key=KEY))([{"type": "file"}]),
            ArgumentError,
            "takes text and images",
        ),
    ],
    ids=range(10),
)
def test_a_mistake_names_its_fix_and_sends_nothing(provider, make, attempt, kind, told):
    with pytest.raises(kind, match=told):
        attempt()
    assert not provider.requests


def test_pydantic_ai_is_imported_only_when_needed_and_its_absence_names_the_fix():
    code = """
import sys, pytest
from msgflux.agents import ProviderModel
assert "pydantic_ai" not in sys.modules
sys.modules["pydantic_ai"] = None
with pytest.raises(ImportError, match="pip install.*pydantic-ai-slim"):
    ProviderModel("anthropic:claude")
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_it_reaches_no_address_but_the_models(provider):
    provider.script(claude(text("Hi.")), gemini({"text": "Hi."}))
    code = f"""
import sys
def allow_only_the_server(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        if {provider.server_port} not in (args[1] if event == "socket.connect" else args[:2]):
            print(event, args)
            raise OSError("refused")
from msgflux.agents import ProviderModel
sys.addaudithook(allow_only_the_server)
for name in {CLAUDE!r}, {GEMINI!r}:
    ProviderModel(name, base_url={provider.url!r})("Hi")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_never_uses_its_parents_connection(provider):
    provider.otherwise = claude(text("Hi."))
    code = f"""
import os
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from msgflux.agents import ProviderModel
address = dict(api_key="k", base_url={provider.url!r})
used, unused = (
    ProviderModel(AnthropicModel("claude-haiku-4-5", provider=AnthropicProvider(**address)))
    for _ in range(2)
)
named = ProviderModel({CLAUDE!r}, **address)
used("?"), named("?")
if not os.fork():
    for model in named, unused, used:
        try:
            print(model("?").message.text, flush=True)
        except Exception as error:
            print(type(error).__name__, "after the fork" in str(error), flush=True)
    os._exit(0)
os.wait()
print(used("?").message.text)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["Hi.", "Hi.", "UsageError True", "Hi."], done.stderr
    assert (len(provider.requests), provider.accepted) == (5, 4)


@pytest.mark.parametrize("way", ["argument", "variable", "object"])
def test_a_key_in_the_address_is_in_no_error(provider, make, monkeypatch, way):
    url = f"{provider.url}/gateway/{way}7Gq2LmZ0aPw4Rt9"
    provider.otherwise = lambda exchange: refuses(404, f"No {exchange.path}")(exchange)
    if way == "argument":
        model = ProviderModel(CLAUDE, base_url=url)
    elif way == "variable":
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        model = ProviderModel(CLAUDE, api_key=KEY)
    else:
        given = AnthropicProvider(api_key=KEY, base_url=url)
        model = ProviderModel(AnthropicModel("claude-haiku-4-5", provider=given))
    with model, pytest.raises(ModelError, match=r"No /gateway/\[redacted\]/v1/messages"):
        model("Hi")


@pytest.mark.parametrize("url", ["", "127.0.0.1:9/v1"])
def test_an_address_that_is_no_url_is_refused_at_once(url):
    with pytest.raises(ArgumentError, match="base_url needs http"):
        ProviderModel(CLAUDE, base_url=url, api_key=KEY)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("name", "step", "told"),
    [
        ("openai-chat:m", says("Send us", finish="abort"), "reason 'abort'"),
        ("openai-chat:m", says("Send us", finish="error"), "reason 'error'"),
        (GEMINI, gemini({"text": "Send us"}, finish="LANGUAGE"), "reason 'LANGUAGE'"),
    ],
    ids=range(3),
)
async def test_a_failure_midway_raises_in_the_providers_word(
    provider, make, name, step, told, streamed
):
    provider.script(step)
    with pytest.raises(ModelError, match=told) as caught:
        await run(make(name, max_retries=0), "Hi", streamed=streamed)
    assert caught.value.partial.message.text == "Send us"


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("given", "reason"), [("stop", "stop"), ("model_length", "length"), ("novel", "novel")]
)
async def test_finish_reasons_are_those_of_a_chat_model(provider, make, given, reason, streamed):
    provider.script(says("Send us", finish=given))
    assert (await run(make("openai-chat:m"), "Hi", streamed=streamed)).finish_reason == reason


async def test_a_chat_completions_stream_that_just_ends_is_no_answer(provider, make):
    provider.script(streams(chunk(content="Send us")))
    with pytest.raises(ConnectionError, match="before its answer was whole") as caught:
        await listen(make("openai-chat:m"), "Hi")
    assert caught.value.partial.message.text == "Send us"


@pytest.mark.parametrize(
    ("ending", "told"),
    [
        ({"status": "failed", "error": {"code": "server_error", "message": "Boom"}}, "Boom"),
        ({"status": "incomplete"}, "reason 'incomplete'"),
    ],
)
async def test_a_response_that_failed_is_asked_for_again(provider, make, ending, told):
    part = {"type": "output_text", "text": "Send us", "annotations": []}
    said = {"type": "message", "id": "m", "role": "assistant", "content": [part]}
    head = {"id": "r", "object": "response", "created_at": 1, "model": "m"}
    provider.otherwise = answers({**head, "output": [said], **ending})
    with pytest.raises(ModelError, match=f"{told}.*Gave up after attempt 3"):
        await make("openai:gpt-5").acall("Hi")


@pytest.mark.parametrize("role", ["system", "assistant", "tool"])
def test_an_image_that_would_be_left_out_is_refused(provider, make, role):
    with pytest.raises(ArgumentError, match="Put an image in a user's message"):
        make()([Message(role=role, content=["See.", image_part(PNG)], tool_call_id="a")])
    assert not provider.requests


@pytest.mark.parametrize("streamed", [False, True])
async def test_gemini_stopping_for_an_unnamed_reason_gives_no_answer(provider, make, streamed):
    provider.otherwise = gemini({"text": "Send us"}, finish="OTHER")
    with pytest.raises(ModelError, match="OTHER"):
        await run(make(GEMINI, max_retries=0), "What?", streamed=streamed)
