"""How a reply ended and what it cost, in each server's terms."""

import pytest

import msgflux as mf
from msgflux.agents import ModelError, Usage, usage
from tests.support.model_server import DONE, answers, call, chunk, listen, says, streams

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ("model_length", "length"),
        ("MAX_TOKENS", "length"),
        ("model_context_window_exceeded", "length"),
        ("sensitive", "content_filter"),
        ("content_filter: PROHIBITED_CONTENT", "content_filter"),
        ("eos_token", "stop"),
        ("Tired", "Tired"),
    ],
)
async def test_finish_reasons_are_given_in_the_usual_words(provider, given, reason):
    provider.otherwise = says("Half", finish=given)
    model = provider.model()
    assert (await model.acall("Hi")).finish_reason == reason
    assert (await listen(model, "Hi"))[1].finish_reason == reason


@pytest.mark.parametrize("given", ["error", "insufficient_system_resource", "abort"])
async def test_a_server_that_fails_midway_gives_no_reply(provider, given):
    provider.otherwise = says("Half", finish=given)
    with pytest.raises(ModelError, match=f"finish reason '{given}'") as caught:
        await provider.model().acall("Hi")
    assert (caught.value.partial.message.text, len(provider.requests)) == ("Half", 3)


@pytest.mark.parametrize("done", [DONE, DONE.strip()])
async def test_a_stream_that_says_it_is_done_needs_no_finish_reason(provider, done):
    provider.script(streams(chunk(content="Brest"), done))
    provider.script(streams(chunk(tool_calls=[call("tide")]), done))
    first, second = [(await listen(provider.model(), "Hi"))[1] for _ in range(2)]
    assert (first.message.text, first.finish_reason) == ("Brest", "stop")
    assert second.finish_reason == "tool_calls"


async def test_a_stream_that_is_done_before_any_message_is_a_failure(provider):
    provider.otherwise = streams(DONE)
    with pytest.raises(ModelError, match="without a finish reason"):
        await listen(provider.model(), "Hi")


@pytest.mark.parametrize(
    ("told", "output", "cached", "reasoning"),
    [
        ({"total_tokens": 150, "prompt_tokens_details": None}, 50, 0, 0),
        ({"prompt_tokens_details": {"cached_tokens": 80}}, 50, 80, 0),
        ({"prompt_cache_hit_tokens": 80}, 50, 80, 0),
        ({"num_cached_tokens": 80}, 50, 80, 0),
        ({"cached_tokens": 80, "reasoning_tokens": 40}, 50, 80, 40),
        ({"total_tokens": 150, "completion_tokens_details": {"reasoning_tokens": 40}}, 50, 0, 40),
        ({"total_tokens": 220, "completion_tokens_details": {"reasoning_tokens": 70}}, 120, 0, 70),
        ({"total_tokens": 220}, 120, 0, 70),
        ({"total_tokens": 150, "completion_tokens_details": {"reasoning_tokens": 51}}, 50, 0, 50),
        ({"total_tokens": 0, "prompt_tokens_details": 3, "cached_tokens": -1}, 50, 0, 0),
    ],
)
async def test_tokens_add_up_to_the_providers_total(provider, told, output, cached, reasoning):
    counts = {"prompt_tokens": 100, "completion_tokens": 50, **told}
    provider.script(answers({"choices": [{"message": {"content": "Hello"}}], "usage": counts}))
    with mf.Tape() as tape:
        reply = await provider.model().acall("Hi")
    parts = {"cached_tokens": cached, "reasoning_tokens": reasoning}
    assert reply.usage == usage(tape) == Usage(input_tokens=100, output_tokens=output, **parts)
    attributes = tape.entries[0].attributes
    assert attributes.get("gen_ai.usage.cache_read.input_tokens", 0) == cached
    assert attributes.get("gen_ai.usage.reasoning.output_tokens", 0) == reasoning


async def test_groq_counts_a_stream_in_a_field_of_its_own(provider):
    counts = {"x_groq": {"usage": {"prompt_tokens": 3, "completion_tokens": 4}}}
    provider.script(streams(chunk("stop", content="Hello") | counts, DONE))
    assert (await listen(provider.model(), "Hi"))[1].usage.total_tokens == 7
