"""How the viewer lays out messages, from snapshots of `Message`s or of OpenAI-style dicts."""

import re
from collections.abc import Iterator
from typing import Any

from msgflux.views._parts import Part, Shown, named, plain, short_name

_THINKING = re.compile(r"reasoning|thinking|thought")
_SEAL = re.compile(r"signature|encrypted|opaque")
_THOUGHT_FIELDS = ("text", "thinking", "summary", "content")
_OWN_FIELDS = ("role", "content", "tool_calls", "tool_call_id", "extra", "msgflux_source")
_TOKENS = {"input": "in", "cached": "cached", "output": "out", "reasoning": "thinking"}


def is_own(snapshot: object, name: str) -> bool:
    """Whether it is an instance of the msgflux class with this name."""
    match snapshot:
        case {"$": "object", "type": str(kind)}:
            return kind.startswith(("msgflux:", "msgflux.")) and short_name(kind) == name
    return False


def messages_in(argument: object) -> list[Any] | None:
    """The messages that a model was given, or `None` if its argument is something else."""
    if isinstance(text := plain(argument), str):
        return [{"role": "user", "content": text}]
    listed = text if isinstance(text, list) else [argument]
    return listed if any(map(is_message, listed)) else None


def is_message(snapshot: object) -> bool:
    return isinstance(fields := plain(snapshot), dict) and "role" in fields


def message_part(snapshot: object) -> Part:
    """Its label is the role, and its note is the id of the tool call that it answers."""
    fields = plain(snapshot)
    extra = fields | plain(fields.get("extra") or {})
    extra = {name: one for name, one in extra.items() if name not in _OWN_FIELDS and one}
    others = {name: one for name, one in extra.items() if not _is_shown(name, one)}
    thoughts = dict.fromkeys(_thoughts(extra))  # some servers send the same text in two forms
    members = [
        *(Part("thinking", members=[text]) for text in thoughts),
        *_content(fields.get("content")),
        *_content([one for one in plain(extra.get("content_parts", [])) if not _is_thought(one)]),
        *([named("refusal", [("text", extra["refusal"])])] if "refusal" in extra else []),
        *map(_tool_call, plain(fields.get("tool_calls")) or ()),
        *([named("extra", others.items())] if others else []),
    ]
    answered = plain(fields.get("tool_call_id")) or ""
    return Part("message", str(plain(fields["role"])), str(answered), members)


def reply_part(snapshot: object) -> Part:
    """The message, with why it ended and what it cost as its note."""
    fields = plain(snapshot)
    usage = plain(fields["usage"])
    counts = [(usage.get(f"{name}_tokens"), word) for name, word in _TOKENS.items()]
    tokens = ", ".join(
        f"{count:,} {word}" for count, word in counts if type(count) is int and count
    )
    notes = [str(fields["finish_reason"]), *([f"tokens: {tokens}"] if tokens else [])]
    return message_part(fields["message"])._replace(note=" · ".join(notes))


def _is_shown(name: str, value: object) -> bool:
    """Whether the message shows all of this extra field elsewhere."""
    return name == "refusal" or (_holds_thinking(name) and isinstance(value, str))


def _holds_thinking(name: str) -> bool:
    return bool(_THINKING.search(name)) and not _SEAL.search(name)


def _content(content: Any) -> Iterator[Shown]:
    if not isinstance(parts := plain(content), list):
        yield from [content] if content else []
        return
    for part in parts:
        match plain(part):
            case {"type": "text", "text": text}:
                yield text
            case {"type": "image_url", "image_url": {"url": url} | url}:
                yield Part("image", text=url) if isinstance(url := plain(url), str) else part
            case _ if _is_thought(part):
                yield from (Part("thinking", members=[text]) for text in _thought_texts(part))
            case _:
                yield part


def _tool_call(snapshot: Any) -> Shown:
    match plain(snapshot):
        case {"function": {"name": name, "arguments": given}} | {"name": name, "arguments": given}:
            id = plain(plain(snapshot).get("id", ""))
            return Part("tool_call", str(plain(name)), str(id), [given])
    return snapshot  # type: ignore[no-any-return]


def _thoughts(extra: dict[str, Any]) -> Iterator[str]:
    for name, value in extra.items():
        match name, plain(value):
            case ("content_parts", list(parts)) | ("response", {"parts": list(parts)}):
                yield from _thought_texts(list(filter(_is_thought, parts)))
            case "provider_specific_fields", dict(inner):
                yield from _thoughts(inner)
            case _ if _holds_thinking(name):
                yield from _thought_texts(value)


def _is_thought(part: object) -> bool:
    match plain(part):
        case {"type": str(kind)} | {"part_kind": str(kind)}:
            return bool(_THINKING.search(kind))
    return False


def _thought_texts(value: object) -> Iterator[str]:
    """What can be read of it. An encrypted block has nothing."""
    match plain(value):
        case str(text) if text.strip():
            yield text
        case list(blocks):
            for block in blocks:
                yield from _thought_texts(block)
        case dict(block):
            yield from _thought_texts([block.get(name) for name in _THOUGHT_FIELDS])
