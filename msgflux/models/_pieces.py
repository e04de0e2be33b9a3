"""Joins the pieces of a provider's own fields into what a whole answer would have held."""

from typing import Any

from msgflux.basics.internal import Json
from msgflux.models._returned import PARTS, is_reasoning

_TEXT_FIELDS = {"refusal", "reasoning", "reasoning_content", "reasoning_text", "thinking"}
_LABELS = {"channel", "id", "type"}
_BLOCK_TEXT = ("text", "summary", "thinking")

# For each field, the values that it had in the chunks so far.
Pieces = dict[str, list[Json]]


def collect(pieces: Pieces, fields: dict[str, Json], known: set[str]) -> None:
    for name, value in fields.items():
        if name not in known and value is not None and value != []:
            pieces.setdefault(name, []).append(value)


def joined(pieces: Pieces) -> dict[str, Json]:
    return {name: _join(name, values) for name, values in pieces.items()}


def _join(name: str, values: list[Any]) -> Json:
    last: Json = values[-1]
    if len(values) == 1 or name in _LABELS or any(type(one) is not type(last) for one in values):
        return last
    if isinstance(last, list) and (name == PARTS or is_reasoning(name)):
        return _whole_blocks(values)
    if name not in _TEXT_FIELDS and all(value == last for value in values):
        return last  # a label, repeated in every chunk
    if isinstance(last, str):
        return "".join(values)
    if isinstance(last, list):
        return [item for value in values for item in value]
    if isinstance(last, dict):
        pieces: Pieces = {}
        for value in values:
            collect(pieces, value, set())
        return joined(pieces)
    return last


def _whole_blocks(lists: list[list[Json]]) -> list[Json]:
    """A signature covers all of a block's text, so a server refuses the block in fragments."""
    blocks: list[Json | _Block] = []
    latest: dict[str, _Block] = {}  # by index
    for fragment in (one for fragments in lists for one in fragments):
        if not isinstance(fragment, dict):
            blocks.append(fragment)
            continue
        index = str(fragment.get("index"))
        if index not in latest or not latest[index].goes_on_in(fragment):
            latest[index] = _Block()
            blocks.append(latest[index])
        latest[index].add(fragment)
    return [one.whole() if isinstance(one, _Block) else one for one in blocks]


class _Block:
    """What has arrived of one block of reasoning."""

    def __init__(self) -> None:
        self._fields: dict[str, Json] = {}
        self._text: dict[str, list[Any]] = {}

    def goes_on_in(self, fragment: dict[str, Json]) -> bool:
        own, id = self._fields, fragment.get("id")
        return (
            bool(self._text)  # an encrypted block has none, and comes whole
            and fragment.get("type") in (None, own.get("type"))
            and not (id and own.get("id") and id != own["id"])
            and not (own.get("signature") and fragment.get("signature") != own["signature"])
        )

    def add(self, fragment: dict[str, Json]) -> None:
        for name, value in fragment.items():
            if name in _BLOCK_TEXT and isinstance(value, str | list):
                self._text.setdefault(name, []).append(value)
            elif value not in (None, "") or name not in self._fields:
                self._fields[name] = value

    def whole(self) -> dict[str, Json]:
        return {**self._fields, **{name: _text(pieces) for name, pieces in self._text.items()}}


def _text(pieces: list[Any]) -> Json:
    """Mistral's text is a list of blocks in its turn."""
    if lists := [piece for piece in pieces if isinstance(piece, list)]:
        return _whole_blocks(lists)
    return "".join(pieces)
