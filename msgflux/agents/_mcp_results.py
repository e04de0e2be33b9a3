"""The result of an MCP tool, as text for a model."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from msgflux.basics.internal import Json

if TYPE_CHECKING:
    import mcp


def result_text(result: mcp.types.CallToolResult) -> str:
    """The content, and then the structured content, unless the content already spells that out."""
    texts = [_text_of(block) for block in result.content]
    data = result.structured_content
    if data is not None and not (texts and _spell_out(texts, data)):
        texts.append(json.dumps(data, ensure_ascii=False))
    return "\n".join(texts)


def _text_of(block: Any) -> str:
    """A tool's message holds only text, so the model is told what it is missing."""
    if block.type == "resource_link":
        return f"[{block.name}]({block.uri})"
    text = getattr(getattr(block, "resource", block), "text", None)
    return text if isinstance(text, str) else f"[{block.type} left out]"


def _spell_out(texts: list[str], data: Json) -> bool:
    """Python's SDK wraps what is no object in `{"result": ...}`, and gives a list item by item."""
    value = data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data
    if any(_says(text, data) or _says(text, value) for text in texts):
        return True
    return isinstance(value, list) and len(value) == len(texts) and all(map(_says, texts, value))


def _says(text: str, value: Json) -> bool:
    try:
        return text == value or bool(json.loads(text) == value)
    except (ValueError, RecursionError):
        return False
