"""Models and agents against a real llama.cpp server."""

from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel

import msgflux as mf
from msgflux.agents import Agent, ChatModel, ContextOverflowError, EmbeddingModel, ModelError, usage
from tests.support.llama import PATIENCE
from tests.support.model_server import listen

pytestmark = [pytest.mark.slow, pytest.mark.anyio, pytest.mark.timeout(PATIENCE + 120)]

QUESTION = "What is the capital of France?"


@pytest.fixture
def model(llama):
    return ChatModel("smol", base_url=llama, api_key="", temperature=0, max_tokens=64)


async def test_chat(model):
    reply = await model.acall(QUESTION)
    assert "Paris" in reply.message.text
    assert reply.finish_reason == "stop"
    assert min(reply.usage.input_tokens, reply.usage.output_tokens) > 0


async def test_streaming_with_usage(model):
    deltas, reply = await listen(model, QUESTION)
    assert len(deltas) > 1
    assert "".join(deltas) == reply.message.text
    assert "Paris" in reply.message.text
    assert reply.usage.input_tokens > 0
    assert reply.usage.output_tokens >= len(deltas)


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_tool_call_through_to_the_answer(model, streamed):
    asked = []

    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        asked.append(city)
        return "17 degrees and sunny"

    agent, prompt = Agent(model, tools=[get_weather]), "What is the weather in Paris?"
    with mf.Tape() as tape:
        answer = (await listen(agent, prompt))[1] if streamed else await agent.acall(prompt)
    assert asked == ["Paris"]
    assert "17" in answer
    assert usage(tape).output_tokens > 0


class Place(BaseModel):
    city: str
    continent: Literal["Europe", "Asia", "Africa"]


async def test_typed_output(model):
    place = await Agent(model, output_type=Place).acall(
        "Paris is a city in Europe. Give it as JSON."
    )
    assert place == Place(city="Paris", continent="Europe")


class Weather(BaseModel):
    city: str
    degrees: int


async def test_a_tool_call_and_then_typed_output(model):
    def get_weather(city: str) -> str:
        """Get the current weather in a city."""
        return "17 degrees and sunny"

    agent = Agent(model, tools=[get_weather], output_type=Weather)
    assert await agent.acall("What is the weather in Paris?") == Weather(city="Paris", degrees=17)


async def test_embeddings(llama):
    embed = EmbeddingModel("smol", base_url=llama, api_key="")
    texts = ["My card has not arrived.", "I am still waiting for my card.", "Volcanoes erupt lava."]
    card, waiting, lava = vectors = await embed.acall(texts)
    assert vectors.shape == (3, 960)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-3)
    assert card @ waiting > card @ lava


async def test_a_context_overflow_is_reported_clearly(model, llama):
    long, embed = "word " * 6000, EmbeddingModel("smol", base_url=llama, api_key="")
    for attempt in (model.acall, lambda text: listen(model, text), embed.acall):
        with pytest.raises(ContextOverflowError, match=r"\d+ tokens.*Send less text") as caught:
            await attempt(long)
        assert not caught.value.retryable


async def test_a_wrong_url_names_the_fix(llama):
    with pytest.raises(ModelError, match=r"404.*Check base_url"):
        await ChatModel("smol", base_url=f"{llama}/wrong", api_key="").acall(QUESTION)
