"""Turns snapshots into the viewer's nodes."""

import json
import math
import re
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np

from msgflux.basics.internal import Json, encodable
from msgflux.values.internal import describe, describe_whole
from msgflux.views._chat import is_message, is_own, message_part, messages_in, reply_part
from msgflux.views._nodes import Node, Nodes, Ref
from msgflux.views._parts import Part, Shown, part_of

SHORT = 120  # characters of a value that is written out in place, with no node of its own
_RASTER = re.compile(r"data:image/(png|jpeg|gif|webp);base64,", re.IGNORECASE)
_ELEMENTS = 64  # a larger array is written out only when it is needed


class NodeMaker:
    """Fills a table. It reads each snapshot once, however many calls share it."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._texts: dict[str, Ref] = {}
        # By identity. Each snapshot is kept, so that its id stays its own.
        self._known: dict[tuple[int, bool], tuple[object, Ref]] = {}

    def value(self, shown: Shown, *, as_message: bool = False) -> Ref:
        """Never raises: a damaged part says so in its own place."""
        try:
            if isinstance(shown, Part):
                return self._part(shown)
            if isinstance(shown, str):
                return self._text(shown)
            if not isinstance(shown, list | dict):
                return self._code(repr(shown))
            if (key := (id(shown), as_message)) not in self._known:
                self._known[key] = shown, self._container(shown, as_message)
            return self._known[key][1]
        except Exception:  # a file may hold anything here
            return "<damaged value>"

    def chat(self, argument: Json) -> Ref:
        """A model's first argument, as a conversation if it is one."""
        if (messages := messages_in(argument)) is None:
            return self.value(argument)
        items = tuple(self.value(message, as_message=True) for message in messages)
        return self._nodes.add(Node("chat", items=items))

    def _container(self, snapshot: Any, as_message: bool) -> Ref:
        with suppress(Exception):  # an odd message is still a value
            if is_own(snapshot, "Reply"):
                return self._part(reply_part(snapshot))
            if is_own(snapshot, "Message") or (as_message and is_message(snapshot)):
                return self._part(message_part(snapshot))
        if (inner := part_of(snapshot)) is not snapshot:
            return self.value(inner)
        return self._leaf(snapshot)

    def _leaf(self, snapshot: Any) -> Ref:
        if snapshot["$"] not in ("array", "tensor"):
            return self._code(describe_whole(snapshot))
        shape = list(map(int, snapshot["shape"]))
        label, elements = f"{np.dtype(str(snapshot['dtype'])).name}{shape}", math.prod(shape)
        if elements <= _ELEMENTS:
            return self._nodes.add(Node("code", label, text=describe_whole(snapshot)))
        whole, start = cache(partial(describe_whole, snapshot)), describe(snapshot, 1_000)
        return self._nodes.add(Node("code", label, text=start, length=4 * elements, whole=whole))

    def _part(self, part: Part) -> Ref:
        if part.kind == "code" and not part.label:
            return self._code(part.text)
        if part.kind == "image" and not _RASTER.match(part.text):
            part = part._replace(kind="text", label="image, not loaded")
        label, note, text, *keys = map(encodable, (part.label, part.note, part.text, *part.keys))
        items = tuple(map(self.value, part.members))
        return self._nodes.add(Node(part.kind, label, note, text, tuple(keys), items))

    def _code(self, text: str) -> Ref:
        text = encodable(text)
        return text if len(text) <= SHORT else self._nodes.add(Node("code", text=text))

    def _text(self, text: str) -> Ref:
        if (ref := self._texts.get(text)) is None:
            ref = self._part(Part("image" if _RASTER.match(text) else "text", text=text))
            if (data := _as_json(text)) is not None:
                ref = self._nodes.add(Node("json", items=(self.value(data), ref)))
            self._texts[text] = ref
        return ref


def _as_json(text: str) -> Json:
    """The snapshot of what it says, if it is JSON with members. Its escapes would hide words."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            data: Json = json.loads(text, object_pairs_hook=_dict_snapshot)
            return None if data in ([], _dict_snapshot([])) else data
    return None


def _dict_snapshot(pairs: list[tuple[str, Json]]) -> Json:
    """It is tagged, so that a key named `$` is not taken for a tag."""
    return {"$": "dict", "items": [[key, value] for key, value in pairs]}
