"""The client's CPU time for an agent's run: two turns, with one call of a plain function between.

Both sides get the same instructions and tool, run on asyncio, and talk to one scripted server in
another process, on loopback. Time is this process's CPU, in all threads, so the server's is left
out. Each figure is the median of 40 interleaved rounds of 10 runs, after a round to warm up.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks import Row, compare
from msgflux.agents import Agent, ChatModel

ROUNDS, RUNS = 40, 10
INSTRUCTIONS, PROMPT, ANSWER = "Use the tool.", "What is 1 + 2?", "It is 3."


def add(a: int, b: int) -> int:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return a + b


class Script(BaseHTTPRequestHandler):
    """Asks for the tool, and then repeats its result."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        last = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]
        if last["role"] == "tool":
            message, reason = {"content": f"It is {last['content']}."}, "stop"
        else:
            function = {"name": "add", "arguments": '{"a": 1, "b": 2}'}
            call = {"id": "call_1", "type": "function", "function": function}
            message, reason = {"content": None, "tool_calls": [call]}, "tool_calls"
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
        usage = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
        head = {"id": "1", "object": "chat.completion", "created": 1, "model": "scripted"}
        body = json.dumps({**head, "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def measure(runner: asyncio.Runner, url: str) -> Row:
    os.environ.update(
        LANGSMITH_TRACING="false",
        LITELLM_LOCAL_MODEL_COST_MAP="True",
        PYDANTIC_AI_NO_VERSION_CHECK="1",
        DO_NOT_TRACK="1",
        no_proxy="127.0.0.1",
    )
    import pydantic_ai  # only now that it cannot call home
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=url, api_key="unused")
    peer = pydantic_ai.Agent(
        OpenAIChatModel("scripted", provider=provider), instructions=INSTRUCTIONS, tools=[add]
    )
    agent = Agent(
        ChatModel("scripted", base_url=url, api_key="unused"),
        instructions=INSTRUCTIONS,
        tools=[add],
    )

    async def ours() -> None:
        for _ in range(RUNS):
            assert await agent.acall(PROMPT) == ANSWER

    async def theirs() -> None:
        for _ in range(RUNS):
            assert (await peer.run(PROMPT)).output == ANSWER

    row = compare(
        "CPU of a two-turn agent run with one tool",
        "pydantic-ai",
        lambda: runner.run(ours()),
        lambda: runner.run(theirs()),
        operations=RUNS,
        repeats=ROUNDS,
        pick=statistics.median,
        clock=time.process_time,
    )
    runner.run(provider.client.close())
    return row


def rows() -> Iterator[Row]:
    command = [sys.executable, "-m", "benchmarks.agent"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            with asyncio.Runner() as runner:
                yield measure(runner, f"http://127.0.0.1:{int(server.stdout.readline())}/v1")
        finally:
            server.terminate()


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Script) as listening:
        print(listening.server_address[1], flush=True)
        listening.serve_forever()
