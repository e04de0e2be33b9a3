"""Arguments that are refused, each with its cause."""

import pytest

from msgflux.agents import Agent, ChatModel, Conversation, ToolSpec, image_part, usage
from msgflux.errors import ArgumentError, UsageError
from msgflux.testing import ScriptedModel


@pytest.mark.parametrize(
    ("options", "error", "told"),
    [
        ({"strict": "yes"}, UsageError, "True or False"),
        ({"extra_body": {"n": 2}}, ArgumentError, "with Map"),
        ({"extra_body": [("n", 1)]}, UsageError, "extra_body= takes a dict"),
        ({"headers": [("a", "b")]}, UsageError, "headers= takes a dict"),
        ({"api_key": b"key"}, UsageError, "not bytes"),
    ],
)
def test_a_models_settings(provider, options, error, told):
    with pytest.raises(error, match=told):
        provider.model(**options)


def test_a_model_without_a_name(provider):
    with pytest.raises(ArgumentError, match="the name by which"):
        ChatModel("", base_url=provider.base_url)


@pytest.mark.parametrize(
    ("messages", "options", "error", "told"),
    [
        ([], {}, ArgumentError, "at least one message"),
        (None, {}, UsageError, "not this NoneType"),
        ([{"content": "Hi"}], {}, UsageError, "not this dict"),
        ("Hi", {"tools": [len]}, UsageError, "give them to an Agent"),
        ("Hi", {"output_schema": ToolSpec}, UsageError, "model_json_schema"),
    ],
)
def test_a_call_of_a_model_before_anything_is_sent(provider, messages, options, error, told):
    with provider.model() as model, pytest.raises(error, match=told):
        model(messages, **options)
    assert not provider.requests


@pytest.mark.parametrize(
    ("attempt", "told"),
    [
        (lambda: image_part(7), "not int"),
        (lambda: usage([]), "takes a Tape, not list"),
        (lambda: Conversation.from_json({"version": 1}), "as text or bytes, not dict"),
        (lambda: Agent(ScriptedModel([]), instructions=lambda: 7)("Hi"), "gave a int"),
        (lambda: Agent(ScriptedModel([]))([{"text": "Hi"}]), "this list is none of those"),
    ],
)
def test_the_wrong_kind_of_thing(attempt, told):
    with pytest.raises(UsageError, match=told):
        attempt()
