"""The path of a module in a tree, cheap enough to ask for on every call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgflux.basics.internal import join_path
from msgflux.nn._tree import Members, Watch, members_of

if TYPE_CHECKING:
    from msgflux.nn._module import Module


class Route:
    """How a module was reached.

    Attributes:
        hops: For each module on the way, the keys to the next.
        holder_path: That of the last of those modules.
        attribute: The holder's name for it, unless it is in a container.
        below: The routes that go one hop further, by their modules' ids.
        assignments: How many there had been when it was found.
    """

    __slots__ = ("assignments", "attribute", "below", "holder_path", "hops", "path")

    def __init__(self, path: str, assignments: int = -1) -> None:
        self.path = path
        self.hops: tuple[tuple[Any, ...], ...] = ()
        self.holder_path: str | None = None
        self.attribute: str | None = None
        self.below: dict[int, Route] = {}
        self.assignments = assignments

    def to(self, module: Module, root: Module, caller: Module) -> Route:
        """`path_of`, for the caller that this leads to. Having its route saves the look-ups."""
        route = self.below.get(id(module))
        if (
            route is not None
            and route.assignments == PathIndex.assignments
            and (
                caller.__dict__.get(route.attribute) is module  # type: ignore[arg-type]
                or _follow(caller, route.hops[-1:]) is module
            )
        ):
            return route
        return route_of(module, root, path_of(module, root, caller, self.path))


class PathIndex:
    """The names in one root's `named_modules()`, with the route by which to check each."""

    assignments = 0  # counts those that may have changed the shape of any surveyed tree

    def __init__(self, root: Module) -> None:
        self.assignments = PathIndex.assignments
        self.routes: dict[int, Route] = {}
        self.watches: list[Watch] = []
        self._add(root, Route("", self.assignments))

    def _add(self, module: Module, route: Route) -> None:
        self.routes[id(module)] = route
        survey = members_of(module)
        self.watches += survey.watches
        for name, keys, child in survey.children:
            if id(child) not in self.routes:
                further = Route(join_path(route.path, name), self.assignments)
                further.hops, further.holder_path = (*route.hops, keys), route.path
                further.attribute = keys[0] if len(keys) == 1 else None
                route.below[id(child)] = further
                self._add(child, further)


def invalidate(survey: Members, name: str) -> None:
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
            # The way to the caller was checked when it was called, so often the last hop will do.
            beneath = route.holder_path == caller_path and caller is not None
            if (
                beneath
                and (
                    caller.__dict__.get(route.attribute) is module  # type: ignore[arg-type]
                    or _follow(caller, route.hops[-1:]) is module
                )
            ):
                return route.path
            if _follow(root, route.hops) is module:
                return route.path
        elif not any(map(Watch.changed, index.watches)):
            return _outside(module, root, caller, caller_path)
    for route in () if index is None else index.routes.values():
        route.below = {}  # calls that are still running may hold these
    index = vars(root)["_path_index"] = PathIndex(root)
    route = index.routes.get(id(module))
    return _outside(module, root, caller, caller_path) if route is None else route.path


def route_of(module: Module, root: Module, path: str) -> Route:
    """The route for a path that has just been found. Outside the tree, it leads no further."""
    index = root._path_index
    route = None if index is None else index.routes.get(id(module))
    return route if route is not None and route.path == path else Route(path)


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
