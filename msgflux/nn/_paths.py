"""The path of a module in a tree, cheap enough to ask for on every call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgflux.nn._tree import Survey, Watch, surveyed
from msgflux.runtime._call import join_path

if TYPE_CHECKING:
    from msgflux.nn._module import Module


class PathIndex:
    """The names in one root's `named_modules()`, with the route by which to check each."""

    assignments = 0  # counts those that may have changed the shape of any surveyed tree

    def __init__(self, root: Module) -> None:
        self.assignments = PathIndex.assignments
        self.routes: dict[int, tuple[str, tuple[Any, ...]]] = {}
        self.watches: list[Watch] = []
        self._add(root, "", ())

    def _add(self, module: Module, path: str, route: tuple[Any, ...]) -> None:
        self.routes[id(module)] = (path, route)
        survey = surveyed(module)
        self.watches += survey.watches
        for child in survey.children:
            if id(child.value) not in self.routes:
                self._add(child.value, join_path(path, child.name), (*route, child.keys))


def invalidate(survey: Survey, name: str) -> None:
    """Note that an attribute of the surveyed module was assigned or deleted."""
    survey.stale = True
    survey.bulk = {keys for keys in survey.bulk if keys[0] != name}
    survey.children, survey.parameters, survey.watches = [], [], []  # let go of the old values
    PathIndex.assignments += 1


def path_of(module: Module, root: Module, caller: Module | None, caller_path: str) -> str:
    """The module's name in the root's tree, or else its caller's path plus its own name."""
    path = _look_up(module, root)
    if path is not None:
        return path
    if caller is not None and _wrapped(caller) is module:
        return caller_path
    step = _wrapped(module)
    if step is not None:
        return path_of(step, root, None, caller_path)
    return join_path(caller_path, module.name)


def _wrapped(module: Module) -> Module | None:
    """The step whose path a wrapper shares."""
    return vars(module).get("step") if module._wraps else None


def _look_up(module: Module, root: Module) -> str | None:
    index = root._path_index
    if index is not None and index.assignments == PathIndex.assignments:
        found = index.routes.get(id(module))
        if found is not None and _follow(root, found[1]) is module:
            return found[0]
        if found is None and not any(map(Watch.changed, index.watches)):
            return None
    index = vars(root)["_path_index"] = PathIndex(root)
    found = index.routes.get(id(module))
    return found and found[0]


def _follow(value: Any, route: tuple[Any, ...]) -> Any:
    try:
        for keys in route:
            value = value.__dict__
            for key in keys:
                # Not a bare subscript, which would make a defaultdict grow.
                value = value.get(key) if isinstance(value, dict) else value[key]
    except (AttributeError, LookupError, TypeError):
        return None
    return value
