"""Steps for a `ModelServer` that answer as Anthropic's and Gemini's own APIs do."""

import json

from tests.support.model_server import streams

THINKING = {"type": "thinking", "thinking": "Look it up.", "signature": "c2VhbGVk"}


def text(words):
    return {"type": "text", "text": words}


def tool_use(name, **arguments):
    return {"type": "tool_use", "id": f"toolu_{name}", "name": name, "input": arguments}


def claude(*blocks, stop=None, events=None, then=()):
    """A message of these blocks. A stream stops after `events` events, and goes on with `then`."""
    stop = stop or ("tool_use" if blocks[-1]["type"] == "tool_use" else "end_turn")
    usage = {"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": 5}
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "c-1", "usage": usage}

    def step(exchange):
        if not exchange.json.get("stream"):
            exchange.reply({**head, "content": blocks, "stop_reason": stop})
            return
        parts = [{"type": "message_start", "message": {**head, "content": []}}]
        for index, block in enumerate(blocks):
            opening, deltas = _in_pieces(block)
            parts.append({"type": "content_block_start", "index": index, "content_block": opening})
            parts += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
            parts.append({"type": "content_block_stop", "index": index})
        parts.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage})
        parts.append({"type": "message_stop"})
        streams(*map(_named, [*parts[:events], *then]))(exchange)

    return step


def _named(event):
    if callable(event):
        return event
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def _in_pieces(block):
    if block["type"] == "text":
        pieces = block["text"].replace(" ", "\0 ").split("\0")
        return text(""), [{"type": "text_delta", "text": piece} for piece in pieces]
    if block["type"] == "tool_use":
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        return {**block, "input": {}}, [delta]
    deltas = [{"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")]
    return {**block, "thinking": "", "signature": ""}, deltas


def gemini(*parts, finish="STOP"):
    """A candidate of these parts, streamed one at a time if the path asks for that."""
    counts = {"promptTokenCount": 10, "candidatesTokenCount": 5, "thoughtsTokenCount": 20}

    def body(some, **ending):
        candidate = {"content": {"role": "model", "parts": some}, **ending}
        usage = {**counts, "totalTokenCount": 35}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "g-1"}

    def step(exchange):
        if "streamGenerateContent" not in exchange.path:
            exchange.reply(body(parts, finishReason=finish))
            return
        *first, last = parts
        streams(*(body([part]) for part in first), body([last], finishReason=finish))(exchange)

    return step
