"""Finds the children and parameters among a module's attributes, and notices when they change.

What is found is kept here and not on the module, since watching must not change its attributes. So
it holds only weak references, or it would keep the module alive.
"""

import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

from msgflux.bridge.internal import ForkSafeLock
from msgflux.nn._base import BOOKKEEPING, ModuleBase
from msgflux.nn._parameter import Parameter

CONTAINERS = (list, tuple, dict)
HOLDERS = (ModuleBase, Parameter, *CONTAINERS)  # what may be a member, or hold one
Keys = tuple[Any, ...]  # an attribute's name, then the keys that lead through its containers

_BULK = 256  # a container with more items inside it, and no member, is taken for plain data

updating = ForkSafeLock()  # held to bring what is known of any tree up to date


class Member(NamedTuple):
    name: str
    keys: Keys
    value: Any  # a Module or a Parameter


class Listener(Protocol):
    changed: set[int]  # gains the id of a module whose children may have changed


def follow(module: ModuleBase | None, keys: Keys) -> object:
    """What the keys lead to, or `None`."""
    try:
        value: Any = module.__dict__
        for key in keys:
            # Not a bare subscript, which would make a defaultdict grow.
            value = dict.get(value, key) if isinstance(value, dict) else value[key]
    except (AttributeError, LookupError, TypeError):
        return None
    return value


def _contents(container: object) -> object:
    """What tells that a list or a dict has changed, in a time that plain data does not add to."""
    if not isinstance(container, list | dict):
        return None
    items = dict.values(container) if isinstance(container, dict) else container
    return len(items) if len(items) > _BULK else list(map(id, list(items)))


class _Search:
    """Looks through attributes for members.

    Attributes:
        containers: The lists and dicts that it met, which may be changed in place.
        bulk: Where it found plain data. What is there from the start is not read.
    """

    def __init__(self, module: ModuleBase, names: Iterable[str], bulk: Iterable[Keys] = ()) -> None:
        self.members: list[Member] = []
        self.containers: list[Keys] = []
        self.bulk = set(bulk)
        self._unnamed, self._seen = module._unnamed, 0
        for name in names:
            if name not in BOOKKEEPING and name not in module._buffer_names:
                self._look(vars(module).get(name), (name,), ())

    def _look(self, value: Any, keys: Keys, within: tuple[int, ...]) -> bool:
        """Collect the members in a value, and say whether there were any."""
        if not issubclass(type(value), CONTAINERS):
            if is_member := issubclass(type(value), HOLDERS):
                name = ".".join(map(str, keys[1:] if keys[0] == self._unnamed else keys))
                self.members.append(Member(name, keys, value))
            return is_member
        if id(value) in within or keys in self.bulk:
            return False
        holds, containers, seen = False, len(self.containers), self._seen
        self._seen += len(value)
        if not isinstance(value, tuple):
            self.containers.append(keys)
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if type(item) not in (str, int, float):
                holds |= self._look(item, (*keys, key), (*within, id(value)))
        if not holds and self._seen - seen > _BULK:
            self.bulk.add(keys)
            self._seen = seen
            del self.containers[containers:]
        return holds


class Found:
    """A module's children and parameters, in the order of its attributes."""

    def __init__(self, members: list[Member]) -> None:
        self.children = [one for one in members if isinstance(one.value, ModuleBase)]
        self.parameters = [one for one in members if isinstance(one.value, Parameter)]


def find_members(module: ModuleBase) -> Found:
    """From a look at everything, so it misses nothing."""
    return Found(_Search(module, list(vars(module))).members)


class _Attribute:
    """What one attribute held when it was looked at. One that cannot be read holds nothing."""

    def __init__(self, module: ModuleBase, name: str, bulk: Iterable[Keys]) -> None:
        try:
            search = _Search(module, [name], bulk)
        except Exception:
            search = _Search(module, [])
        self._freed: list[object] = []  # a new member may get the id of one that was freed
        self.members = [
            (name, keys, weakref.ref(value, self._freed.append))
            for name, keys, value in search.members
        ]
        self.contents = [(keys, _contents(follow(module, keys))) for keys in search.containers]
        self.bulk = search.bulk

    def edited(self, module: ModuleBase) -> bool:
        differences = (_contents(follow(module, keys)) != old for keys, old in self.contents)
        return bool(self._freed) or any(differences)


class Members:
    """What is known of one module's members. `members_of` keeps it up to date.

    Attributes:
        version: Grows whenever the children or the parameters may have changed.
        editable: The attributes with a list or a dict.
        assigned: The attributes that are still to be looked at.
        listeners: They hear of each change.
    """

    def __init__(self, module: ModuleBase) -> None:
        self.parameter_names: tuple[str, ...] = ()
        self.version = 0
        self.editable: dict[str, _Attribute] = {}
        self.assigned = set(vars(module))
        self.listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
        self._holders: dict[str, _Attribute] = {}
        self._all: list[tuple[str, Keys, weakref.ref[Any]]] = []
        self._updating = True

    def found(self) -> Found:
        return Found([Member(name, keys, reference()) for name, keys, reference in self._all])

    def is_stale(self, module: ModuleBase) -> bool:
        return bool(self._updating or self.assigned or (self.editable and self._edited(module)))

    def _edited(self, module: ModuleBase) -> list[str]:
        return [name for name, one in list(self.editable.items()) if one.edited(module)]

    def update(self, module: ModuleBase) -> None:
        """Look again at the attributes that have changed, and at no others."""
        self._updating, differs = True, False
        for name in self._edited(module):
            differs |= self._look_at(module, name, self.editable[name].bulk)
        while self.assigned:  # each is taken off first, so an assignment meanwhile is not lost
            differs |= self._look_at(module, self.assigned.pop(), ())
        if differs:
            holders = filter(None, map(self._holders.get, list(vars(module))))
            self._all = [member for holder in holders for member in holder.members]
            self.parameter_names = tuple(member.name for member in self.found().parameters)
            self.version += 1
            self.notify(module)
        self._updating = False

    def _look_at(self, module: ModuleBase, name: str, bulk: Iterable[Keys]) -> bool:
        """Whether the attribute has members, or had any."""
        had_members = self._holders.pop(name, None) is not None
        self.editable.pop(name, None)
        if issubclass(type(vars(module).get(name)), HOLDERS):
            attribute = _Attribute(module, name, bulk)
            if attribute.members:
                self._holders[name] = attribute
            if attribute.contents:
                self.editable[name] = attribute
        return had_members or name in self._holders

    def notify(self, module: ModuleBase) -> None:
        with updating.lock:
            for listener in self.listeners:
                listener.changed.add(id(module))


_known: dict[int, Members] = {}  # by the id of the module


def members_of(module: ModuleBase) -> Members:
    """The module's members, looked for again only where it has changed."""
    members = _known.get(id(module))
    if members is None or members.is_stale(module):
        with updating.lock:
            if (members := _known.get(id(module))) is None:
                members = _known[id(module)] = Members(module)
                weakref.finalize(module, _known.pop, id(module)).atexit = False
            members.update(module)
    return members


def note_change(module: ModuleBase, name: str) -> None:
    """An attribute of the module was assigned or deleted, or its contents were changed."""
    if (members := _known.get(id(module))) is not None:
        members.assigned.add(name)
        members.notify(module)
