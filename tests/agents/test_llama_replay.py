"""An agent's run against a real llama.cpp server, replayed in a new process with no server."""

import pickle
import subprocess
import sys
from pathlib import Path
from typing import Literal

import anyio
import httpx
import pytest
from pydantic import BaseModel

import msgflux as mf
from msgflux.agents import Agent, ChatModel
from tests.support.llama import PATIENCE, llama_server

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2 * PATIENCE + 120)]

asked = []


class Weather(BaseModel):
    city: str
    sky: Literal["sunny", "cloudy", "rainy"]


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    asked.append(city)
    return "17 degrees and sunny"


def build(url):
    model = ChatModel("smol", base_url=url, api_key="", temperature=0, max_tokens=64)
    return Agent(model, tools=[get_weather], output_type=Weather)


async def streamed(call, *args):
    async with mf.astream(call, *args) as stream:
        events = [(event.type, event.data) async for event in stream]
    return events, stream.result


@pytest.mark.usefixtures("llama")  # for its check that the server is installed
def test_an_agents_run_replays_in_a_new_process_with_the_server_stopped(tmp_path):
    with llama_server() as url, mf.Tape(values=True) as tape:
        events, result = anyio.run(streamed, build(url).acall, "What is the weather in Paris?")
    tape.save(tmp_path / "run.jsonl")
    deltas = [data for type, data in events if type == "delta"]
    assert asked == ["Paris"]
    assert isinstance(result, Weather)
    assert len(deltas) > 1
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{url}/models", trust_env=False)

    command = [sys.executable, "-W", "error", "-m", "tests.agents.test_llama_replay", url, tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    replayed = pickle.loads((tmp_path / "replayed.pickle").read_bytes())
    assert replayed == {"events": events, "fields": dict(result), "typed": True, "asked": []}


if __name__ == "__main__":
    url, folder = sys.argv[1:]
    events, result = anyio.run(
        streamed, mf.Tape.load(Path(folder, "run.jsonl")).areplay, build(url)
    )
    found = {"events": events, "fields": dict(result), "typed": type(result) is Weather}
    Path(folder, "replayed.pickle").write_bytes(pickle.dumps({**found, "asked": asked}))
