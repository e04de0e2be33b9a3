"""`ProviderModel` against the Anthropic and Responses APIs of a real llama.cpp server."""

import anyio
import httpx
import pytest

import msgflux as mf
from msgflux.agents import Agent, ProviderModel
from tests.support.llama import PATIENCE, llama_server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2 * PATIENCE + 120)]

QUESTION, WEATHER = "What is the capital of France?", "What is the weather in Paris?"
APIS = ["anthropic", "openai"]
asked = []


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    asked.append(city)
    return "17 degrees and sunny"


def model_of(api, url):
    settings = {"temperature": 0, "max_tokens": 64}
    if api == "anthropic":  # only this version of its API has a temperature
        url = url.removesuffix("/v1")
        settings["extra_headers"] = {"anthropic-version": "2023-06-01"}
    return ProviderModel(f"{api}:smol", base_url=url, **settings)


def steps_of(model):
    return {QUESTION: model, WEATHER: Agent(model, tools=[get_weather])}


@pytest.fixture(scope="module")
def recorded(llama, tmp_path_factory):
    """The address of a server that has since stopped, and what each run against it gave."""
    folder, runs = tmp_path_factory.mktemp("tapes"), {}
    with llama_server() as url:
        for api in APIS:
            with model_of(api, url) as model:
                for prompt, step in steps_of(model).items():
                    for streamed in False, True:
                        asked.clear()
                        with mf.Tape(values=True) as tape:
                            outcome = anyio.run(run, step.acall, prompt, streamed)
                        tape.save(path := folder / f"{len(runs)}.jsonl")
                        runs[api, prompt, streamed] = *outcome, [*asked], path
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{url}/models", trust_env=False)
    return url, runs


async def run(call, argument, streamed):
    if not streamed:
        return [], await call(argument)
    async with mf.astream(call, argument) as stream:
        deltas = [event.data async for event in stream if event.type == "delta"]
    return deltas, stream.result


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_chat(recorded, api, streamed):
    deltas, reply, *_ = recorded[1][api, QUESTION, streamed]
    assert ("Paris" in reply.message.text, reply.finish_reason) == (True, "stop")
    assert min(reply.usage.input_tokens, reply.usage.output_tokens) > 0
    assert (len(deltas) > 1 and "".join(deltas) == reply.message.text) == streamed


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_tool_call_through_to_the_answer(recorded, api, streamed):
    _, answer, cities, _ = recorded[1][api, WEATHER, streamed]
    assert (cities, "17" in answer) == (["Paris"], True)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("prompt", [QUESTION, WEATHER])
@pytest.mark.parametrize("api", APIS)
def test_each_run_replays_with_the_server_stopped(recorded, api, prompt, streamed):
    url, runs = recorded
    deltas, result, _, path = runs[api, prompt, streamed]
    asked.clear()
    step = steps_of(model_of(api, url))[prompt]
    assert anyio.run(run, mf.Tape.load(path).areplay, step, streamed) == (deltas, result)
    assert asked == []
