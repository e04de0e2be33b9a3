"""Whole chat completions for a `LoopbackServer` to play."""

import json


def ask(name, arguments="{}", id="c1"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def says(text, *calls, finish=None, **extra):
    message = {"role": "assistant", "content": text, **extra}
    if calls:
        message["tool_calls"] = list(calls)
    finish = finish or ("tool_calls" if calls else "stop")
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 10, "completion_tokens": 2},
    }


def play(server, *replies):
    """Each in turn, and the last for ever. A reply may be a function of the request's body."""

    def handler(exchange):
        reply = replies[min(len(server.requests), len(replies)) - 1]
        exchange.reply(reply(json.loads(exchange.body)) if callable(reply) else reply)

    server.handler = handler


def sent(server, index=-1):
    return json.loads(server.requests[index][3])
