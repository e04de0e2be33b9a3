"""Names and finds classes, and reads and sets instances' attributes, without running their code."""

import functools
import re
import sys
import types
from collections.abc import Mapping
from typing import Any

_OUR_FILE = re.compile(r"^msgflux\.[\w.]+:")


def class_name(cls: type) -> str:
    return stable_name(f"{cls.__module__}:{cls.__qualname__}")


def stable_name(name: str) -> str:
    """A class's name on a tape. Ours leave out their file, which may move between releases."""
    return _OUR_FILE.sub("msgflux:", name)


def loaded(module: str, name: str) -> Any:
    """A class, if its module has been imported. If not, no value can be of that class."""
    return getattr(sys.modules.get(module), name, ())


def imported_class(name: str, base: type) -> type | None:
    """The subclass of `base` with this name, among those that exist already."""
    module, _, qualified = name.partition(":")
    # Through `vars`, since a module's __getattr__ may import.
    found = getattr(sys.modules.get(module), "__dict__", {}).get(qualified)
    if isinstance(found, type) and issubclass(found, base) and class_name(found) == name:
        return found
    stack = [base]
    while stack:
        cls = stack.pop()  # the newest first, for a class that was defined twice
        if "_stands_in" in vars(cls):
            continue
        if cls.__qualname__ == qualified and class_name(cls) == name:
            return cls
        stack += type.__subclasses__(cls)
    return None


def instance_dict(value: object) -> dict[str, Any]:
    try:
        found: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found


def attributes_of(value: object) -> dict[str, Any]:
    """What an instance holds in its `__dict__` and its slots, less what it can work out again."""
    kind: type = type(value)
    slots, derived = _layout(kind)
    found = {name: item for name, item in dict.items(instance_dict(value)) if name not in derived}
    for name, slot in slots.items():
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            continue  # never set
    return found


def set_attributes(value: object, attributes: Mapping[str, object]) -> None:
    kind: type = type(value)
    slots, _ = _layout(kind)
    for name, item in attributes.items():
        if name in slots:
            slots[name].__set__(value, item)
        else:
            object.__getattribute__(value, "__dict__")[name] = item


@functools.lru_cache(maxsize=1024)
def _layout(cls: type) -> tuple[dict[str, types.MemberDescriptorType], frozenset[str]]:
    """A class's slots, and the names in an instance's `__dict__` that are not its state."""
    members = {name: (base, m) for base in reversed(cls.__mro__) for name, m in vars(base).items()}
    slots = {
        name: member
        for name, (base, member) in members.items()
        if type(member) is types.MemberDescriptorType and "__slots__" in vars(base)
    }
    cached = (n for n, (_, m) in members.items() if issubclass(type(m), functools.cached_property))
    return slots, frozenset((*cached, "__orig_class__"))  # which `Box[int](...)` sets
