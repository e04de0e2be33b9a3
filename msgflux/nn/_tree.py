"""Walks and draws the tree of modules."""

from collections.abc import Iterator

from msgflux.basics.internal import join_path
from msgflux.nn._base import M, ModuleBase
from msgflux.nn._members import Found, find_members


def walk(root: M, prefix: str = "", *, repeats: bool = False) -> Iterator[tuple[str, M, Found]]:
    """Each module with its name, parents first. It looks afresh, so it misses nothing.

    With `repeats`, a shared module comes once for each of its names, though never inside itself.
    """
    seen: set[int] = set()

    def visit(module: M, name: str) -> Iterator[tuple[str, M, Found]]:
        seen.add(id(module))
        members = find_members(module)
        yield name, module, members
        for child in members.children:
            if id(child.value) not in seen:
                yield from visit(child.value, join_path(name, child.name))
        if repeats:
            seen.discard(id(module))

    return visit(root, prefix)


def draw(module: ModuleBase, within: tuple[int, ...] = ()) -> str:
    """The tree as text, for `repr`."""
    head = f"{type(module).__name__}({module.extra_repr()}"
    if id(module) in within:
        return f"{type(module).__name__}(...)"
    lines = []
    for child in find_members(module).children:
        custom = type(child.value).__repr__.__qualname__ != "Module.__repr__"
        text = repr(child.value) if custom else draw(child.value, (*within, id(module)))
        lines += f"({child.name or child.keys[0]}): {text}".splitlines()
    return "\n  ".join([head, *lines]) + "\n)" if lines else head + ")"
