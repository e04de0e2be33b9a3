"""Finds the children and parameters among a module's attributes, and notices when they change.

What is found is kept here and not on the module, since watching must not change its attributes. So
it holds only weak references, or it would keep the module alive.
"""

import weakref
from collections.abc import Collection
from contextlib import suppress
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


class _Attribute:
    """What one attribute holds.

    Attributes:
        containers: The contents of each list and dict in it, which may be changed in place.
        bulk: Where it holds plain data. That is not read again until the attribute is assigned.
    """

    def __init__(self, bulk: Collection[Keys] = ()) -> None:
        self.members: list[tuple[Keys, weakref.ref[Any]]] = []
        self.containers: list[tuple[Keys, object]] = []
        self.bulk = set(bulk)
        self._seen = 0
        self._gone: list[object] = []  # a new member may get the id of one that was freed

    def changed(self, module: ModuleBase) -> bool:
        now = (_contents(follow(module, keys)) != old for keys, old in self.containers)
        return bool(self._gone) or any(now)

    def look(self, value: Any, keys: Keys, within: tuple[int, ...] = ()) -> bool:
        """Collect the members in a value, and say whether there were any."""
        if not issubclass(type(value), CONTAINERS):
            if is_member := issubclass(type(value), HOLDERS):
                self.members.append((keys, weakref.ref(value, self._gone.append)))
            return is_member
        if id(value) in within or keys in self.bulk:
            return False
        holds, containers, seen = False, len(self.containers), self._seen
        self._seen += len(value)
        if not isinstance(value, tuple):
            self.containers.append((keys, _contents(value)))
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if type(item) not in (str, int, float):
                holds |= self.look(item, (*keys, key), (*within, id(value)))
        if not holds and self._seen - seen > _BULK:
            self.bulk.add(keys)
            self._seen = seen
            del self.containers[containers:]
        return holds


class Members:
    """The children and parameters of one module. `members_of` keeps them up to date.

    Args:
        ignored: An attribute that raises one of these as it is read counts as holding no more.

    Attributes:
        version: Grows whenever the children or the parameters may have changed.
        changeable: The attributes with a list or a dict.
        assigned: The attributes that are still to be looked at.
        listeners: They hear of each change.
    """

    def __init__(self, *ignored: type[Exception]) -> None:
        self.parameter_names: tuple[str, ...] = ()
        self.version = 0
        self.changeable: dict[str, _Attribute] = {}
        self.assigned: set[str] = set()
        self.listeners: weakref.WeakSet[Listener] = weakref.WeakSet()
        self._attributes: dict[str, _Attribute] = {}
        self._found: list[tuple[str, Keys, weakref.ref[Any]]] = []
        self._ignored, self._updating = ignored, True

    @property
    def children(self) -> list[Member]:
        return self._of_kind(ModuleBase)

    @property
    def parameters(self) -> list[Member]:
        return self._of_kind(Parameter)

    def _of_kind(self, kind: type) -> list[Member]:
        found = ((name, keys, reference()) for name, keys, reference in self._found)
        return [Member(*one) for one in found if isinstance(one[2], kind)]

    def is_stale(self, module: ModuleBase) -> bool:
        return bool(self._updating or self.assigned or (self.changeable and self._edited(module)))

    def _edited(self, module: ModuleBase) -> list[str]:
        return [name for name, one in list(self.changeable.items()) if one.changed(module)]

    def update(self, module: ModuleBase) -> None:
        """Look again at the attributes that have changed, and at no others."""
        self._updating, differs = True, False
        for name in self._edited(module):
            differs |= self._look_at(module, name, self.changeable[name].bulk)
        while self.assigned:  # each is taken off first, so an assignment meanwhile is not lost
            differs |= self._look_at(module, self.assigned.pop(), ())
        if differs:
            self._found = [
                (".".join(map(str, keys[name == module._unnamed :])), keys, reference)
                for name in list(vars(module))
                for keys, reference in self._attributes.get(name, _EMPTY).members
            ]
            self.parameter_names = tuple(member.name for member in self.parameters)
            self.version += 1
            self.notify(module)
        self._updating = False

    def _look_at(self, module: ModuleBase, name: str, bulk: Collection[Keys]) -> bool:
        """Whether the attribute has members, or had any."""
        old, new = self._attributes.pop(name, _EMPTY), _Attribute(bulk)
        self.changeable.pop(name, None)
        if name not in BOOKKEEPING and name not in module._buffer_names:
            with suppress(*self._ignored):
                new.look(vars(module).get(name), (name,))
        if new.members:
            self._attributes[name] = new
        if new.containers:
            self.changeable[name] = new
        return bool(old.members or new.members)

    def notify(self, module: ModuleBase) -> None:
        with updating.lock:
            for listener in self.listeners:
                listener.changed.add(id(module))


_EMPTY = _Attribute()
_known: dict[int, Members] = {}  # by the id of the module


def members_now(module: ModuleBase) -> Members:
    """The module's members, from a look at everything, so that it misses nothing."""
    members = Members()
    members.assigned.update(vars(module))
    members.update(module)
    return members


def members_of(module: ModuleBase) -> Members:
    """The module's members, looked for again only where it has changed. It never raises."""
    members = _known.get(id(module))
    if members is None or members.is_stale(module):
        with updating.lock:
            if (members := _known.get(id(module))) is None:
                members = _known[id(module)] = Members(Exception)
                members.assigned.update(vars(module))
                weakref.finalize(module, _known.pop, id(module)).atexit = False
            members.update(module)
    return members


def note_change(module: ModuleBase, name: str) -> None:
    """An attribute of the module was assigned or deleted, or its contents were changed."""
    if (members := _known.get(id(module))) is not None:
        members.assigned.add(name)
        members.notify(module)
