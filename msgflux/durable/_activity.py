"""Sees when a call does nothing but wait: it is a question or a timer, or all inside it are."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from msgflux.runtime import Call, ForwardHooks
from msgflux.runtime.internal import TrackedCall, tracked


@dataclass(slots=True, eq=False)
class _Node:
    call: TrackedCall
    parent: "_Node | None"
    inside: int = 0  # how many calls are running directly inside it
    waiting: int = 0  # how many of those wait
    waits: bool = False


class Activity(ForwardHooks):
    """The observer of one session's calls. `on_rest` is called when all of them wait.

    Attributes:
        moves: A count that grows with every change.
    """

    def __init__(self, on_rest: Callable[[], object]) -> None:
        self.moves = 0
        self._on_rest = on_rest
        self._nodes: dict[int, _Node] = {}
        self._root: _Node | None = None
        self._is_parked = False
        self._lock = threading.RLock()

    @property
    def is_at_rest(self) -> bool:
        return self._root is not None and self._root.waits

    def on_forward_begin(self, call: Call) -> None:
        with self._lock:
            # A task may outlive the call that started it.
            parent = self._nodes.get(call.parent.id, self._root) if call.parent else self._root
            node = self._nodes[call.id] = _Node(tracked(call), parent)
            self._root, node.call.parked = self._root or node, self._is_parked
            self._count(parent, 1, 0)

    def on_forward_end(self, call: Call) -> None:
        with self._lock:
            if (node := self._nodes.pop(call.id, None)) is not None:
                self._set(node, waits=False)
                self._count(node.parent, -1, 0)
                node.parent = None

    def set_waiting(self, call: TrackedCall, waits: bool) -> None:
        with self._lock:
            if (node := self._nodes.get(call.id)) is not None:
                self._set(node, waits)

    def park(self) -> None:
        """The calls that are running will end as waiting, and not as cancelled."""
        with self._lock:
            self._is_parked = True
            for node in self._nodes.values():
                node.call.parked = True

    def _set(self, node: _Node, waits: bool) -> None:
        if node.waits != waits:
            node.waits = waits
            if node.parent is not None and (on_wait := node.parent.call.on_wait) is not None:
                on_wait(waits)
            self._count(node.parent, 0, 1 if waits else -1)
            if node is self._root and waits:
                self._on_rest()

    def _count(self, node: _Node | None, inside: int, waiting: int) -> None:
        self.moves += 1
        if node is not None:
            node.inside += inside
            node.waiting += waiting
            self._set(node, 0 < node.waiting == node.inside)
