"""The path of a module in a tree, in a time that does not grow with the tree.

Each root has an index of its `named_modules()`. A module tells the indexes that hold it when an
attribute is assigned, and they read again only what is below that module. A list or dict can change
with no assignment, so each look-up also checks that the module is still where the index has it.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator

from msgflux.basics.internal import join_path
from msgflux.nn._base import ModuleBase, step_of
from msgflux.nn._members import Keys, Members, follow, members_of, note_change, updating

_FEW_CONTAINERS = 32  # so many modules with lists or dicts are quick to check for a new member
_MOST_OUTSIDERS = 1024

_indexes: dict[int, PathIndex] = {}  # by the id of the root


def path_of(module: ModuleBase, root: ModuleBase, caller: ModuleBase | None, above: str) -> str:
    """The module's name in the root's tree, or else its caller's path, `above`, plus its name."""
    index = _indexes.get(id(root))
    if index is None:
        with updating.lock:
            index = _indexes[id(root)] = PathIndex(root)
            weakref.finalize(root, _indexes.pop, id(root), None).atexit = False
    if (path := index.find(module, caller)) is not None:
        return path
    if caller is not None and step_of(caller) is module:
        return above
    step = step_of(module)
    return join_path(above, module.name) if step is None else path_of(step, root, None, above)


class _Node:
    """One module in the index. It keeps no module alive.

    Attributes:
        holder: The node that holds it under its first name. `keys` lead from there to it.
        children: The nodes of the modules that have their first names directly in this one.
        repeats: The ids of its other children, which were named before.
        version: The version of its members when they were read.
    """

    __slots__ = ("children", "holder", "id", "keys", "module", "path", "repeats", "version")

    def __init__(self, module: ModuleBase, path: str, holder: _Node | None, keys: Keys) -> None:
        self.module, self.id, self.path, self.keys = weakref.ref(module), id(module), path, keys
        self.holder = holder
        self.children: list[_Node] = []
        self.repeats: list[int] = []
        self.version = 0

    def first_moved(self, module: ModuleBase | None, caller: ModuleBase | None) -> _Node | None:
        """The nearest node on the way to the root whose module is no longer there, if any."""
        node = self
        while node.holder is not None:
            holder = node.holder.module()
            if follow(holder, node.keys) is not module:
                return node
            if holder is caller:  # the rest of the way was checked when that was called
                break
            node, module = node.holder, holder
        return None

    def below(self) -> Iterator[_Node]:
        for child in self.children:
            yield child
            yield from child.below()

    def all_repeats(self) -> set[int]:
        return {key for node in (self, *self.below()) for key in node.repeats}


class PathIndex:
    """The first name of each module in one root's tree.

    Attributes:
        changed: The ids of the modules whose children may have changed since they were read.
    """

    def __init__(self, root: ModuleBase) -> None:
        self.changed: set[int] = set()
        self._root = weakref.ref(root)
        self._outsiders: set[str] = set()  # the names of modules that were sought in vain
        self._build(root)

    def find(self, module: ModuleBase, caller: ModuleBase | None) -> str | None:
        node = self._nodes.get(id(module))
        if node is None or self.changed or node.first_moved(module, caller) is not None:
            with updating.lock:
                node = self._find_again(module, caller)
        return None if node is None else node.path

    def _find_again(self, module: ModuleBase, caller: ModuleBase | None) -> _Node | None:
        self._catch_up()
        node = self._node_of(module)
        if node is not None:
            if (moved := node.first_moved(module, caller)) is None:
                return node
            if moved.holder is not None and (holder := moved.holder.module()) is not None:
                note_change(holder, moved.keys[0])
        self._check_containers(module.name, caller)
        self._catch_up()
        if (node := self._node_of(module)) is None:
            if len(self._outsiders) >= _MOST_OUTSIDERS:
                self._outsiders.clear()
            self._outsiders.add(module.name)
        return node

    def _node_of(self, module: ModuleBase) -> _Node | None:
        node = self._nodes.get(id(module))
        return node if node is not None and node.module() is module else None

    def _check_containers(self, name: str, caller: ModuleBase | None) -> None:
        """Notice a module that was put straight into a list or a dict.

        A global module is never found, and must not cost a search of a large tree on each call.
        So there, a name that was once sought in vain is sought again only in its caller.
        """
        if caller is not None:
            members_of(caller)
        if len(self._with_containers) <= _FEW_CONTAINERS or name not in self._outsiders:
            for node in list(self._with_containers.values()):
                if (holder := node.module()) is not None:
                    members_of(holder)

    def _catch_up(self) -> None:
        while self.changed:
            node = self._nodes.get(self.changed.pop())
            module = None if node is None else node.module()
            if node is not None and module is not None and not self._read_again(node, module):
                self._build(self._root() or module)

    def _build(self, root: ModuleBase) -> None:
        top = _Node(root, "", None, ())
        self._nodes, self._with_containers = {top.id: top}, dict[int, _Node]()
        self._shared: set[int] = set()  # the modules that have had more than one name
        self._read(top, root)

    def _read(self, node: _Node, module: ModuleBase) -> None:
        members = members_of(module)
        members.listeners.add(self)
        node.version, node.children, node.repeats = members.version, [], []
        self._note_containers(node, members)
        for name, keys, child in members.found().children:
            if self._node_of(child) is not None:
                node.repeats.append(id(child))
                self._shared.add(id(child))
            else:
                inner = _Node(child, join_path(node.path, name), node, keys)
                self._nodes[inner.id] = inner
                node.children.append(inner)
                self._read(inner, child)

    def _note_containers(self, node: _Node, members: Members) -> None:
        if members.editable:
            self._with_containers[node.id] = node

    def _read_again(self, node: _Node, module: ModuleBase) -> bool:
        """False if the first name of a shared module may have changed, outside this node too."""
        members = members_of(module)
        if members.version == node.version:
            self._note_containers(node, members)
            return True
        named, repeats = {one.id for one in node.below()}, node.all_repeats()
        for old in node.below():
            if self._nodes.get(old.id) is old:
                del self._nodes[old.id]
                self._with_containers.pop(old.id, None)
        self._read(node, module)
        named_now = {one.id for one in node.below()}
        lost = (named - named_now) & self._shared
        return not lost and node.all_repeats() <= repeats | named_now
