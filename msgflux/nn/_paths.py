"""The path of a module in a tree, cheap enough to ask for on every call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from msgflux.nn._tree import Survey, Watch, surveyed
from msgflux.runtime._call import join_path

if TYPE_CHECKING:
    from msgflux.nn._module import Module


class Route(NamedTuple):
    """How a module was reached."""

    path: str
    hops: tuple[tuple[Any, ...], ...] = ()  # for each module on the way, the keys to the next
    holder_path: str | None = None
    attribute: str | None = None  # of its holder, unless it is in a container


class PathIndex:
    """The names in one root's `named_modules()`, with the route by which to check each."""

    assignments = 0  # counts those that may have changed the shape of any surveyed tree

    def __init__(self, root: Module) -> None:
        self.assignments = PathIndex.assignments
        self.routes: dict[int, Route] = {}
        self.watches: list[Watch] = []
        self._add(root, Route(""))

    def _add(self, module: Module, route: Route) -> None:
        self.routes[id(module)] = route
        survey = surveyed(module)
        self.watches += survey.watches
        for name, keys, child in survey.children:
            if id(child) not in self.routes:
                path, attribute = join_path(route.path, name), keys[0] if len(keys) == 1 else None
                self._add(child, Route(path, (*route.hops, keys), route.path, attribute))


def invalidate(survey: Survey, name: str) -> None:
    """Note that an attribute of the surveyed module was assigned or deleted."""
    survey.stale = True
    survey.bulk = {keys for keys in survey.bulk if keys[0] != name}
    survey.children, survey.parameters, survey.watches = [], [], []  # let go of the old values
    PathIndex.assignments += 1


def path_of(module: Module, root: Module, caller: Module | None, caller_path: str) -> str:
    """The module's name in the root's tree, or else its caller's path plus its own name."""
    index = root._path_index
    if index is not None and index.assignments == PathIndex.assignments:
        route = index.routes.get(id(module))
        if route is not None:
            path, hops, holder_path, attribute = route
            # The way to the caller was checked when it was called, so often the last hop will do.
            held: Any = (
                caller.__dict__ if holder_path == caller_path and caller is not None else None
            )
            if held and (held.get(attribute) is module or _follow(caller, hops[-1:]) is module):
                return path
            if _follow(root, hops) is module:
                return path
        elif not any(map(Watch.changed, index.watches)):
            return _outside(module, root, caller, caller_path)
    index = vars(root)["_path_index"] = PathIndex(root)
    route = index.routes.get(id(module))
    return _outside(module, root, caller, caller_path) if route is None else route.path


def _outside(module: Module, root: Module, caller: Module | None, caller_path: str) -> str:
    if caller is not None and _wrapped(caller) is module:
        return caller_path
    step = _wrapped(module)
    if step is not None:
        return path_of(step, root, None, caller_path)
    return join_path(caller_path, module.name)


def _wrapped(module: Module) -> Module | None:
    """The step whose path a wrapper shares."""
    return vars(module).get("step") if module._wraps else None


def _follow(value: Any, hops: tuple[Any, ...]) -> Any:
    try:
        for keys in hops:
            value = value.__dict__
            for key in keys:
                # Not a bare subscript, which would make a defaultdict grow.
                value = value.get(key) if isinstance(value, dict) else value[key]
    except (AttributeError, LookupError, TypeError):
        return None
    return value
