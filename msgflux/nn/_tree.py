"""Finds the children and parameters among a module's attributes, and walks the tree."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from msgflux.basics.internal import join_path
from msgflux.nn._parameter import Parameter

if TYPE_CHECKING:
    from msgflux.nn._module import Module

CONTAINERS = (list, tuple, dict)
BOOKKEEPING = frozenset({"_forward_hooks", "_buffer_names", "_survey", "_path_index"})
_BULK = 256  # a container with more items inside it, and no member, is taken for plain data


def is_module(value: object) -> bool:
    return hasattr(type(value), "_forward_hooks")


class Member(NamedTuple):
    name: str
    keys: tuple[Any, ...]  # an attribute's name, then the keys that lead through its containers
    value: Any


class Watch:
    """Tells whether a list or dict has changed, in a time that plain data does not add to."""

    __slots__ = ("_container", "_contents", "_length")

    def __init__(self, container: Any) -> None:
        self._container = container
        self._length = len(container)
        self._contents = None if self._length > _BULK else self._identities()

    def changed(self) -> bool:
        return len(self._container) != self._length or (
            self._contents is not None and self._contents != self._identities()
        )

    def _identities(self) -> list[int]:
        container = self._container
        return list(map(id, list(container.values()) if isinstance(container, dict) else container))


class Members:
    """What one module held when it was last looked at.

    Args:
        module: The module to look at.
        skip: Where plain data was found before. It is not read again.
    """

    def __init__(self, module: Module, skip: Collection[tuple[Any, ...]] = ()) -> None:
        self.children: list[Member] = []
        self.parameters: list[Member] = []
        self.watches: list[Watch] = []
        self.bulk: set[tuple[Any, ...]] = set()
        self.stale = False
        self._skip = skip
        self._seen = 0
        for name, value in list(vars(module).items()):
            if name not in BOOKKEEPING and name not in module._buffer_names:
                self._look(value, (name,), (), module._unnamed)
        self.parameter_names = tuple(member.name for member in self.parameters)

    def _look(
        self, value: Any, keys: tuple[Any, ...], within: tuple[int, ...], unnamed: str | None
    ) -> bool:
        """Collect the members in a value, and say whether there were any."""
        kind = type(value)
        if not issubclass(kind, CONTAINERS):
            if not (issubclass(kind, Parameter) or is_module(value)):
                return False
            name = ".".join(map(str, keys[1:] if keys[0] == unnamed else keys))
            found = self.parameters if issubclass(kind, Parameter) else self.children
            found.append(Member(name, keys, value))
            return True
        if id(value) in within:
            return False
        holds, watched, seen = False, len(self.watches), self._seen
        known = keys in self._skip
        if not known:
            within = (*within, id(value))
            self._seen += len(value)
            for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                if type(item) not in (str, int, float):
                    holds |= self._look(item, (*keys, key), within, unnamed)
        if known or (not holds and self._seen - seen > _BULK):
            self.bulk.add(keys)
            self._seen = seen
            del self.watches[watched:]
        elif not isinstance(value, tuple):
            self.watches.append(Watch(value))
        return holds


def members_of(module: Module) -> Members:
    """The module's survey, taken again only if it has changed."""
    survey = module._survey
    if (
        survey is None
        or survey.stale
        or (survey.watches and any(map(Watch.changed, survey.watches)))
    ):
        survey = vars(module)["_survey"] = Members(module, survey.bulk if survey else ())
    return survey


def walk(
    root: Module, prefix: str = "", *, repeats: bool = False
) -> Iterator[tuple[str, Module, Members]]:
    """Each module with its name, parents first. It looks afresh, so it misses nothing.

    With `repeats`, a shared module comes once for each of its names, though never inside itself.
    """
    seen: set[int] = set()

    def visit(module: Module, name: str) -> Iterator[tuple[str, Module, Members]]:
        seen.add(id(module))
        survey = Members(module)
        yield name, module, survey
        for child in survey.children:
            if id(child.value) not in seen:
                yield from visit(child.value, join_path(name, child.name))
        if repeats:
            seen.discard(id(module))

    return visit(root, prefix)


def draw(module: Module, within: tuple[int, ...] = ()) -> str:
    """The tree as text, for `repr`."""
    head = f"{type(module).__name__}({module.extra_repr()}"
    if id(module) in within:
        return f"{type(module).__name__}(...)"
    lines = []
    for child in Members(module).children:
        custom = type(child.value).__repr__.__qualname__ != "Module.__repr__"
        text = repr(child.value) if custom else draw(child.value, (*within, id(module)))
        lines += f"({child.name or child.keys[0]}): {text}".splitlines()
    return "\n  ".join([head, *lines]) + "\n)" if lines else head + ")"
