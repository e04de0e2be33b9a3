"""A scripted OpenAI-compatible server on loopback.

    with ModelServer() as server:
        server.script(says(calls=[call("add", a=1, b=2)]), refuses(503), "It is 3.")
        model = server.model()
        ...
        server.bodies  # the JSON of each request

Each request takes the next step. A step is a string, or a function of the exchange, whose `json`
is the request's body. When the steps run out, `otherwise` answers.
"""

import json
from collections import deque
from functools import partial

import pytest

import msgflux as mf
from msgflux.agents import ChatModel
from tests.support.servers import LoopbackServer

DONE = b"data: [DONE]\n\n"


class ModelServer(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.base_url = f"{self.url}/v1"
        self.steps = deque()
        self.otherwise = refuses(400, "The script has run out.")
        self.handler = self._answer

    def script(self, *steps):
        self.steps.extend(steps)

    def model(self, kind=ChatModel, **options):
        """A model of this server, with no key and no pause between attempts."""
        return kind(
            "scripted", **{"base_url": self.base_url, "api_key": "", "backoff": 0} | options
        )

    @property
    def bodies(self):
        return [json.loads(body) for *_, body in self.requests]

    def _answer(self, exchange):
        exchange.json = json.loads(exchange.body)
        try:
            step = self.steps.popleft()
        except IndexError:
            step = self.otherwise
        (says(step) if isinstance(step, str) else step)(exchange)


@pytest.fixture
def provider(monkeypatch):
    """A scripted model server, with none of the developer's own settings in the way."""
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with ModelServer() as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.base_url)
        yield running


def call(name, arguments=None, /, *, id=None, **named):
    """A tool call. Its arguments are keywords, or text that is sent as it is."""
    function = {"name": name, "arguments": json.dumps(named) if arguments is None else arguments}
    return {"id": id or f"call_{name}", "type": "function", "function": function}


def chunk(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "chat-1", "model": "scripted-1", "choices": [choice]}


def event(data):
    if isinstance(data, bytes):
        return data
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def says(text=None, *, calls=(), finish=None, usage=(10, 5), **extra):
    """A good reply, streamed word by word if the request asks for a stream."""
    finish = finish or ("tool_calls" if calls else "stop")
    counts = {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}

    def step(exchange):
        if not exchange.json.get("stream"):
            message = {"role": "assistant", "content": text, **extra}
            if calls:
                message["tool_calls"] = list(calls)
            choice = {"index": 0, "message": message, "finish_reason": finish}
            head = {"id": "chat-1", "object": "chat.completion", "created": 1}
            exchange.reply({**head, "model": "scripted-1", "choices": [choice], "usage": counts})
            return
        first, *words = (text or "").split(" ")
        chunks = [chunk(role="assistant", content=first, **extra)]
        chunks += [chunk(content=f" {word}") for word in words]
        for index, one in enumerate(calls):
            arguments = one["function"]["arguments"]
            opening = {**one, "function": {**one["function"], "arguments": arguments[:3]}}
            rest = {"function": {"arguments": arguments[3:]}}
            chunks += [chunk(tool_calls=[{"index": index, **part}]) for part in (opening, rest)]
        chunks.append(chunk(finish))
        if exchange.json.get("stream_options", {}).get("include_usage"):
            chunks.append({"choices": [], "usage": counts})
        streams(*chunks, DONE)(exchange)

    return step


def streams(*parts, bytewise=False, cut=False):
    """A stream of exactly these parts: dicts as events, bytes as they are, functions to run.

    With `cut`, the connection is then dropped in mid-answer.
    """

    def step(exchange):
        exchange.send_response(200)
        exchange.send_header("Content-Type", "text/event-stream")
        exchange.send_header("Transfer-Encoding", "chunked")
        exchange.end_headers()
        for part in parts:
            if callable(part):
                part()
                continue
            data = event(part)
            for piece in [bytes([byte]) for byte in data] if bytewise else [data]:
                exchange.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        if cut:
            hangs_up(exchange)
        else:
            exchange.wfile.write(b"0\r\n\r\n")

    return step


def answers(body, status=200, headers=None):
    """Exactly this body: bytes, or a value to send as JSON."""
    return lambda exchange: exchange.reply(body, status, headers)


def refuses(status, message="No.", *, code=None, headers=None):
    return answers({"error": {"message": message, "code": code}}, status, headers)


def hangs_up(exchange):
    exchange.close_connection = True


async def listen(model, *args, heard=None, **options):
    """Call with a listener, and return the deltas and the result."""
    heard = [] if heard is None else heard
    async with mf.astream(partial(model.acall, *args, **options)) as stream:
        async for one in stream:
            if one.type == "delta":
                heard.append(one.data)
    return heard, stream.result
