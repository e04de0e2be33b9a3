"""Which calls the user has named in `external=`, `live=` and `stubs=`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgflux.errors import ArgumentError, UsageError
from msgflux.nn import Module
from msgflux.nn.internal import innermost
from msgflux.replay._trial import Trial

Stub = Callable[..., Any]


class Choices:
    """A call is known by several paths: on the tape, and from the module that is replayed.

    Attributes:
        trial: What an evaluation asks, if this is for one.
    """

    def __init__(
        self,
        external: Iterable[str] = (),
        live: Iterable[str | Module] = (),
        stubs: Mapping[str, Stub] | None = None,
        trial: Trial | None = None,
    ) -> None:
        self.trial = trial
        self._external = _listed("external", external, (str,), 'globs, such as ["lookup.*"]')
        chosen = _listed("live", live, (str, Module), 'globs or modules, such as ["*.model"]')
        self._globs = [one for one in chosen if isinstance(one, str)]
        self._modules = [one for one in chosen if isinstance(one, Module)]
        self._members = {id(one) for module in self._modules for one in module.modules()}
        self._stubs = {} if stubs is None else stubs
        if not isinstance(self._stubs, Mapping) or not all(
            isinstance(glob, str) and callable(stub) for glob, stub in self._stubs.items()
        ):
            raise UsageError('stubs= takes a dict of functions, such as {"ship": lambda _: "ok"}.')

    @property
    def has_live(self) -> bool:
        return bool(self._globs or self._modules)

    def is_external(self, paths: Sequence[str]) -> bool:
        return any(fnmatchcase(path, glob) for glob in self._external for path in paths)

    def is_live(self, paths: Sequence[str], module: Module | None) -> bool:
        return id(module) in self._members or any(
            _covers(glob, path) for glob in self._globs for path in paths
        )

    def names_as_live(self, paths: Sequence[str], module: Module) -> bool:
        """Whether `live` has the call itself, and not only one around it."""
        steps = (innermost(one) for one in self._modules)
        return innermost(module) in steps or any(
            _matches(glob, path) for glob in self._globs for path in paths
        )

    def stub_for(self, paths: Sequence[str]) -> Stub | None:
        """That of the innermost place that has one."""
        starts = (start for path in paths for start in _starts(path))
        found = (s for start in starts for glob, s in self._stubs.items() if _matches(glob, start))
        return next(found, None)

    def check(self, paths: set[str], names: set[str]) -> None:
        """Refuse a choice that names none of the calls in the tree or on the tape."""
        for option, globs in (("live", self._globs), ("stubs", self._stubs)):
            for glob in globs:
                if not any(_covers(glob, path) for path in paths):
                    known = ", ".join(map(repr, sorted(filter(None, paths))[:10])) or "only ''"
                    raise ArgumentError(
                        f"{option}= has {glob!r}, which matches no path in the module or on the "
                        f"tape. The paths include {known}."
                    )
        for module in self._modules:
            if module.name not in names:
                raise ArgumentError(
                    f"live= has a {module.name}, which is neither in the module nor on the tape. "
                    "Pass the instance that the module holds, or its path."
                )


def _listed(option: str, given: Any, kinds: tuple[type, ...], example: str) -> list[Any]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Module)
    listed = list(given) if is_list else []
    if not is_list or not all(isinstance(one, kinds) for one in listed):
        raise UsageError(f"{option}= takes lists of {example}.")
    return listed


def _covers(glob: str, path: str) -> bool:
    return any(_matches(glob, start) for start in _starts(path))


def _matches(glob: str, path: str) -> bool:
    return glob == path or fnmatchcase(path, glob) or fnmatchcase(path, glob.removeprefix("*."))


def _starts(path: str) -> Iterator[str]:
    """A path, and then that of each module around it."""
    while path:
        yield path
        path = path.rpartition(".")[0]
    yield ""
