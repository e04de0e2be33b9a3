"""Reads counts of tokens, under the names that servers give them."""

from msgflux.basics.internal import Json
from msgflux.models._messages import Usage
from msgflux.models._wire import typed


def read_usage(body: dict[str, Json]) -> Usage | None:
    """What a chat completion, or a chunk of one, says that it cost."""
    usage = typed(body.get("usage") or _inside(body, "x_groq").get("usage"), dict, "usage")
    if not usage:
        return None
    read, written = token_count(usage, "prompt_tokens"), token_count(usage, "completion_tokens")
    # Gemini and xAI count reasoning in the total, but not in the completion.
    unlisted = max(token_count(usage, "total_tokens") - read - written, 0)
    cached = token_count(
        {**usage, **_inside(usage, "prompt_tokens_details")},
        *("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens"),
    )
    reasoning = token_count(
        {**usage, **_inside(usage, "completion_tokens_details")}, "reasoning_tokens"
    )
    return Usage(
        input_tokens=read,
        output_tokens=written + unlisted,
        cached_tokens=min(cached, read),
        reasoning_tokens=min(reasoning or unlisted, written + unlisted),
    )


def token_count(usage: dict[str, Json], *names: str) -> int:
    """The count under the first of these names that has one, or zero."""
    return next((one for one in map(usage.get, names) if type(one) is int and one > 0), 0)


def _inside(fields: dict[str, Json], name: str) -> dict[str, Json]:
    inner = fields.get(name)
    return inner if isinstance(inner, dict) else {}
