"""What a chat model sends, and what it makes of a good answer."""

import copy
import pickle
from enum import Enum
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, create_model

import msgflux as mf
from msgflux.agents import ChatModel, Message, ToolSpec, Usage, image_part
from tests.support.model_server import call, listen, says

pytestmark = pytest.mark.anyio

TOOL = ToolSpec(name="now", parameters={"type": "object", "properties": {}})


async def test_settings_are_sent_only_when_set_and_where_they_apply(provider):
    provider.otherwise = "Hello"
    extra = {"top_k": 4, "tool_choice": "auto", "stream_options": None}
    model = provider.model(temperature=0, max_completion_tokens=9, extra_body=extra)
    reply = await model.acall("Hi")
    await listen(model, [{"role": "user", "content": "Hi"}], tools=[TOOL])
    assert (reply.message.text, reply.usage) == ("Hello", Usage(input_tokens=10, output_tokens=5))
    plain, streamed = provider.bodies
    assert plain == {
        "model": "scripted",
        "messages": [{"role": "user", "content": "Hi"}],
        "temperature": 0,
        "max_completion_tokens": 9,
        "top_k": 4,
    }
    assert streamed.pop("tools")[0]["function"]["strict"] is True
    assert streamed == {**plain, "stream": True, "tool_choice": "auto"}
    assert provider.requests[0][1] == "/v1/chat/completions"
    assert "Authorization" not in provider.requests[0][2]


def test_copies_keep_the_settings_read_from_the_environment(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-from-the-environment\n")
    provider.otherwise = "Hello"
    model = ChatModel("scripted")
    monkeypatch.delenv("OPENAI_API_KEY")
    for one in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        with one:
            assert one("Hi").message.text == "Hello"
        assert "sk-from" not in repr(one)
    sent = [headers["Authorization"] for _, _, headers, _ in provider.requests]
    assert sent == ["Bearer sk-from-the-environment"] * 3


async def test_images(provider, tmp_path):
    provider.script("A dot")
    (path := tmp_path / "dot").write_bytes(b"GIF89a")
    content = ["What is it?", image_part(path, detail="low")]
    await provider.model().acall([Message(role="user", content=content)])
    assert provider.bodies[0]["messages"][0]["content"] == [
        {"type": "text", "text": "What is it?"},
        {
            "type": "image_url",
            "image_url": {"url": "data:image/gif;base64,R0lGODlh", "detail": "low"},
        },
    ]
    for bad in (str(path), b"no image"):
        with pytest.raises(mf.errors.ArgumentError):
            image_part(bad)


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_providers_fields_go_back_unchanged(provider, streamed):
    signed = {**call("now"), "extra_content": {"google": {"thought_signature": "c2ln"}}}
    provider.script(says("Wait", calls=[signed], finish="stop", reasoning_content="Hm"), "Noon")
    model = provider.model()
    reply = (await listen(model, "Time?"))[1] if streamed else await model.acall("Time?")
    assert reply.finish_reason == "tool_calls"
    await model.acall([reply.message, Message(role="tool", content="12", tool_call_id="call_now")])
    assert provider.bodies[1]["messages"] == [
        {"role": "assistant", "content": "Wait", "reasoning_content": "Hm", "tool_calls": [signed]},
        {"role": "tool", "content": "12", "tool_call_id": "call_now"},
    ]


async def test_attributes_follow_the_conventions_and_hold_no_content(provider):
    provider.script("private answer")
    with mf.Tape() as tape:
        await provider.model(max_completion_tokens=9).acall("private question")
    [entry] = tape.entries
    expected = {
        "otel.name": "chat scripted",
        "otel.kind": "client",
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "scripted",
        "gen_ai.request.max_tokens": 9,
        "gen_ai.response.model": "scripted-1",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
    }
    assert {name: entry.attributes[name] for name in expected} == expected
    assert "private" not in str(entry.attributes)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"max_tokens": 1, "max_completion_tokens": 1}, "not both"),
        ({"temperature": "hot"}, "temperature"),
        ({"extra_body": {"stream": True}}, "stream"),
        ({"extra_body": {"x": {1}}}, "JSON"),
        ({"api_key": "two\nlines"}, "API key"),
        ({"base_url": "127.0.0.1:8080"}, "http://"),
    ],
)
def test_a_bad_setting_is_refused_at_once(provider, options, named):
    with pytest.raises(mf.MsgfluxError, match=named):
        provider.model(**options)


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Box(BaseModel):
    kind: Literal["box"]
    size: Size = Size.SMALL


class Bag(BaseModel):
    kind: Literal["bag"]


class Order(BaseModel):
    packing: Annotated[Box | Bag, Field(discriminator="kind")]
    default: str | None = None
    parts: list["Order"] = []


def sent_schema(provider, schema, **options):
    provider.script("{}", "{}")
    with provider.model(**options) as model:
        model("Go", output_schema=schema)
        model("Go", tools=[ToolSpec(name="f", parameters=schema)])
    typed, with_tool = provider.bodies[-2:]
    sent, tool = typed["response_format"]["json_schema"], with_tool["tools"][0]["function"]
    assert (tool["parameters"], tool.get("strict")) == (sent["schema"], sent.get("strict"))
    return sent["schema"], sent.get("strict", False)


def test_nested_models_defaults_enums_and_unions_become_strict(provider):
    original = Order.model_json_schema()
    schema, strict = sent_schema(provider, original)
    assert strict
    assert original == Order.model_json_schema()
    assert schema["required"] == ["packing", "default", "parts"]
    for one in (schema, *(schema["$defs"][name] for name in ("Order", "Box", "Bag"))):
        assert (one["required"], one["additionalProperties"]) == (list(one["properties"]), False)
    assert set(schema["properties"]["packing"]) == {"anyOf", "title"}
    assert schema["$defs"]["Box"]["properties"]["size"] == {
        "anyOf": [{"$ref": "#/$defs/Size"}],
        "description": 'Default: "small"',
    }
    assert sent_schema(provider, original, strict=False) == (original, False)


@pytest.mark.parametrize(
    "kind",
    [
        dict[str, int],
        Any,
        set[int],
        tuple[int, str],
        bytes,
        Annotated[int, Field(default_factory=int)],
    ],
)
def test_what_strict_mode_cannot_express_is_sent_as_it_is(provider, kind):
    schema = create_model("Loose", value=(kind, Field())).model_json_schema()
    assert sent_schema(provider, schema) == (schema, False)


async def test_a_message_without_content_is_sent_as_empty_text(provider):
    provider.script("Hello")
    await provider.model().acall(Message(role="user"))
    assert provider.bodies[0]["messages"] == [{"role": "user", "content": ""}]


def test_an_images_url_is_passed_on():
    url = "https://example.com/a.png"
    assert image_part(url) == {"type": "image_url", "image_url": {"url": url}}


def test_a_field_that_may_be_null_can_be_required_but_one_that_may_be_anything_cannot(provider):
    def holding(field):
        return {"type": "object", "properties": {"a": field}}

    for field in ({"type": ["string", "null"]}, {"anyOf": [{"type": "string"}, {"type": "null"}]}):
        schema, strict = sent_schema(provider, holding(field))
        assert (strict, schema["required"], schema["properties"]) == (True, ["a"], {"a": field})
    assert sent_schema(provider, holding(True)) == (holding(True), False)
