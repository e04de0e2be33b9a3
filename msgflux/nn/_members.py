"""Finds the children and parameters among a module's attributes, and notices when they change."""

import weakref
from collections.abc import Collection
from functools import cached_property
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


class _Contents:
    """Tells whether a list or dict has changed, in a time that plain data does not add to."""

    __slots__ = ("_container", "_identities", "_length")

    def __init__(self, container: list[Any] | dict[Any, Any]) -> None:
        self._container = container
        self._length = len(container)
        self._identities = None if self._length > _BULK else self._read()

    def changed(self) -> bool:
        return len(self._container) != self._length or (
            self._identities is not None and self._identities != self._read()
        )

    def _read(self) -> list[int]:
        container = self._container
        return list(map(id, list(container.values()) if isinstance(container, dict) else container))


class _Attribute:
    """What one attribute holds.

    Args:
        named: Whether the attribute's own name is part of its members' names.
        skip: Where plain data was found in it before. That is not read again.
    """

    def __init__(self, name: str, value: object, named: bool, skip: Collection[Keys]) -> None:
        self.members: list[Member] = []
        self.containers: list[_Contents] = []
        self.bulk: set[Keys] = set()
        self._named, self._skip, self._seen = named, skip, 0
        self._look(value, (name,), ())

    def changed(self) -> bool:
        return any(map(_Contents.changed, self.containers))

    def _look(self, value: Any, keys: Keys, within: tuple[int, ...]) -> bool:
        """Collect the members in a value, and say whether there were any."""
        kind = type(value)
        if not issubclass(kind, CONTAINERS):
            if is_member := issubclass(kind, HOLDERS):
                name = ".".join(map(str, keys if self._named else keys[1:]))
                self.members.append(Member(name, keys, value))
            return is_member
        if id(value) in within:
            return False
        holds, containers, seen = False, len(self.containers), self._seen
        known = keys in self._skip
        if not known:
            within = (*within, id(value))
            self._seen += len(value)
            for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                if type(item) not in (str, int, float):
                    holds |= self._look(item, (*keys, key), within)
        if known or (not holds and self._seen - seen > _BULK):
            self.bulk.add(keys)
            self._seen = seen
            del self.containers[containers:]
        elif not isinstance(value, tuple):
            self.containers.append(_Contents(value))
        return holds


class Members:
    """The children and parameters of one module. `members_of` keeps them up to date.

    Attributes:
        version: Grows whenever the children or the parameters are gathered anew.
        containers: The lists and dicts among the attributes, which may be changed in place.
        assigned: The attributes that are still to be looked at.
    """

    def __init__(self, module: ModuleBase) -> None:
        self.children: list[Member] = []
        self.parameters: list[Member] = []
        self.parameter_names: tuple[str, ...] = ()
        self.version = 0
        self.containers: list[_Contents] = []
        self.assigned = set(vars(module))
        self._attributes: dict[str, _Attribute] = {}
        self.update(module)

    @cached_property
    def listeners(self) -> weakref.WeakSet[Listener]:
        return weakref.WeakSet()

    def is_stale(self) -> bool:
        return bool(
            self.assigned or (self.containers and any(map(_Contents.changed, self.containers)))
        )

    def update(self, module: ModuleBase) -> None:
        """Look again at the attributes that have changed, and at no others."""
        values, attributes, differs = vars(module).copy(), self._attributes, False
        for name in [*self.assigned, *(name for name, old in attributes.items() if old.changed())]:
            old, value = attributes.pop(name, None), values.get(name)
            is_state = name in BOOKKEEPING or name in module._buffer_names
            if issubclass(type(value), HOLDERS) and not is_state:
                skip = old.bulk if old else ()
                attributes[name] = new = _Attribute(name, value, name != module._unnamed, skip)
                differs |= bool(new.members)
            differs |= bool(old and old.members)
        self._gather(module, differs)
        self.assigned.clear()

    def forget(self, module: ModuleBase, name: str) -> None:
        """Let go of an attribute's old value. The new one is looked at when it is next needed."""
        self.assigned.add(name)
        old = self._attributes.pop(name, None)
        self._gather(module, bool(old and old.members))
        self._notify(module)

    def _gather(self, module: ModuleBase, members_differ: bool) -> None:
        attributes = [self._attributes[n] for n in list(vars(module)) if n in self._attributes]
        self.containers = [one for attribute in attributes for one in attribute.containers]
        if members_differ:
            found = [member for attribute in attributes for member in attribute.members]
            self.children = [one for one in found if isinstance(one.value, ModuleBase)]
            self.parameters = [one for one in found if not isinstance(one.value, ModuleBase)]
            self.parameter_names = tuple(member.name for member in self.parameters)
            self.version += 1
            self._notify(module)

    def _notify(self, module: ModuleBase) -> None:
        for listener in vars(self).get("listeners", ()):
            listener.changed.add(id(module))


def members_of(module: ModuleBase) -> Members:
    """The module's members, looked for again only where it has changed."""
    members: Members | None = module._members
    if members is not None and not members.is_stale():
        return members
    with updating.lock:
        members = module._members
        if members is None:
            members = vars(module)["_members"] = Members(module)
        else:
            members.update(module)
        return members


def note_change(module: ModuleBase, name: str) -> None:
    """An attribute of the module was assigned or deleted, or its contents were changed."""
    members: Members | None = module._members
    if members is not None and name not in members.assigned:
        with updating.lock:
            members.forget(module, name)
