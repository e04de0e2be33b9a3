"""The values that the viewer shows, as a table of numbered nodes. Equal parts are one node."""

import json
import re
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from msgflux.basics.internal import Json

Kind = Literal[
    "text",  # as a person wrote it
    "code",  # as Python would write it
    "image",  # its text is a `data:` URL
    "json",  # its two items are what a text says as JSON, and that text
    "group",  # a container or an object
    "run",  # some consecutive items of a long node
    "chat",
    "message",
    "thinking",
    "tool_call",
]
Ref: TypeAlias = int | str  # a node's number, or a short value written out, such as "None"
Sent: TypeAlias = dict[str, Json]  # nodes by their numbers, as the script gets them

_RUN = 32  # items; histories that begin alike then share all but their last run
_START = 2_000  # characters of a long text that are sent before it is asked for


class Node(NamedTuple):
    """One value, or one part of a chat. `viewer/values.js` draws it.

    Attributes:
        label: What it is, such as a class, a role or a tool's name.
        note: A remark that goes beside the label.
        keys: The name of each item, if they have names.
        length: How many items it has, counting those in its runs, or how many characters.
        whole: Makes the whole text, where that is slow. `text` and `length` are then rough.
    """

    kind: Kind
    label: str = ""
    note: str = ""
    text: str = ""
    keys: tuple[str, ...] = ()
    items: tuple[Ref, ...] = ()
    length: int = 0
    whole: Callable[[], str] | None = None


class Nodes:
    """A node comes after those that it holds. Once it is filled, any thread may read the table."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._numbers: dict[Node, int] = {}

    def __len__(self) -> int:
        return len(self._nodes)

    def add(self, node: Node) -> int:
        """The number of this node, or of an equal one."""
        return self._number(self._in_runs(node._replace(length=node.length or _length(node))))

    def _number(self, node: Node) -> int:
        number = self._numbers.setdefault(node, len(self._nodes))
        if number == len(self._nodes):
            self._nodes.append(node)
        return number

    def _in_runs(self, node: Node) -> Node:
        span = 1  # how many values each of its items stands for
        while len(node.items) > _RUN:
            runs = (
                Node(
                    "run",
                    keys=node.keys[at : at + _RUN],
                    items=node.items[at : at + _RUN],
                    length=min(_RUN * span, node.length - at * span),
                )
                for at in range(0, len(node.items), _RUN)
            )
            node, span = node._replace(keys=(), items=tuple(map(self._number, runs))), span * _RUN
        return node

    def whole(self, numbers: Iterable[int]) -> Sent:
        """These nodes, with nothing cut."""
        return {str(number): _sent(self._nodes[number], cut=False) for number in numbers}

    def under(self, refs: Sequence[Ref], budget: int) -> Sent:
        """These nodes and the nearest inside them, up to a size. Long texts and images are cut."""
        sent: Sent = {}
        queue = deque(refs)
        while queue and budget > 0:
            if isinstance(ref := queue.popleft(), int) and str(ref) not in sent:
                sent[str(ref)] = data = _sent(self._nodes[ref], cut=True)
                budget -= size_of(data)
                queue += self._nodes[ref].items
        return sent

    def completed(self, sent: Sent, budget: int) -> Sent:
        """The same nodes, of which as many as fit in a size are whole, the shortest first."""
        budget -= size_of(sent)
        more: Sent = {}
        cut = (number for number in map(int, sent) if _is_long(self._nodes[number]))
        for number in sorted(cut, key=lambda number: self._nodes[number].length):
            if self._nodes[number].length > budget:  # known without making its text
                break
            data = _sent(self._nodes[number], cut=False)
            if (budget := budget - size_of(data)) >= 0:
                more[str(number)] = data
        return sent | more

    def holding(self, word: str) -> list[int]:
        """The nodes that have this text in them, in any case. `viewer/nodes.js` does the same."""
        search, found = re.compile(re.escape(word), re.IGNORECASE).search, set[Ref]()
        for number, node in enumerate(self._nodes):
            if not found.isdisjoint(node.items) or any(map(search, _texts(node))):
                found.add(number)
        return sorted(map(int, found))


def size_of(data: Json) -> int:
    return len(json.dumps(data, separators=(",", ":")))


def _length(node: Node) -> int:
    return len(node.items) or len(node.text)


def _is_long(node: Node) -> bool:
    return node.kind == "image" or node.whole is not None or len(node.text) > _START


def _whole_text(node: Node) -> str:
    return node.text if node.whole is None else node.whole()


def _texts(node: Node) -> list[str]:
    written = [item for item in node.items if isinstance(item, str)]
    text = "" if node.kind == "image" else _whole_text(node)
    return [node.label, node.note, text, *node.keys, *written]


def _sent(node: Node, *, cut: bool) -> Json:
    cut = cut and _is_long(node)
    text = _whole_text(node) if not cut else "" if node.kind == "image" else node.text[:_START]
    fields: dict[str, Json] = {
        "kind": node.kind,
        "label": node.label,
        "note": node.note,
        "text": text,
        "keys": [*node.keys],
        "items": [*node.items],
        "length": node.length if node.whole is None else 0,
        "cut": cut,
    }
    return {name: value for name, value in fields.items() if value}
