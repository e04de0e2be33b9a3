"""Finds the classes of recorded values in today's code. The tape itself can name, not import."""

import dataclasses
import enum
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from msgflux.errors import TapeError
from msgflux.nn import Module
from msgflux.values.internal import BASES, VERBATIM, Decoder, class_name, encode, imported_class


class Rebuilder(Decoder):
    """A decoder that gives each value as it was recorded, or refuses by name.

    It looks through modules' annotations for a class that it does not have.

    Attributes:
        unsearched: The modules whose annotations it has yet to look through.
        on_redacted_read: Called whenever code reads a redacted header of a rebuilt response.
    """

    def __init__(
        self, classes: Mapping[str, type], types: Iterable[Any], root: Module | None
    ) -> None:
        self._known = dict(classes)
        self._seen: set[int] = set()
        self.unsearched = [] if root is None else [root]
        self.on_redacted_read: Callable[[], None] = lambda: None
        super().__init__(self._known)
        self._add(list(types))

    def lenient(self, snapshot: Any) -> Any:
        """Like a call, but with a `Record` or a built-in value for what cannot be rebuilt."""
        return _Lenient(self)(snapshot)

    def learn(self, value: object) -> None:
        """Take note of the classes in a live value, which then need no annotation."""
        encode(value, VERBATIM, self._known)

    def find_class(self, name: str) -> type | None:
        while name not in self._known and self.unsearched:
            self._add(
                [hint for module in self.unsearched.pop().modules() for hint in _hints_in(module)]
            )
        if name in self._known:
            return self._known[name]
        # The module that one process calls `app` is another's `__main__`.
        alike = [cls for cls in self._known.values() if cls.__qualname__ == name.partition(":")[2]]
        return alike[0] if len(alike) == 1 else None

    def find_imported(self, name: str, base: type) -> type | None:
        found = self._known.get(name) or imported_class(name, base)
        # Many libraries have an error of one name, so only its full name will do.
        if found is None and base is not BaseException:
            found = self.find_class(name)
        return found if found is not None and issubclass(found, base) else None

    def on_unknown(self, name: str) -> None:
        module, _, qualified = name.partition(":")
        if module == "httpx2":
            raise TapeError(
                f"The tape holds an instance of {name}. Import httpx2 before the replay."
            )
        raise TapeError(
            f"The tape holds an instance of {name}, but no annotation of the module names that "
            "class. Annotate the method that takes or returns it, or pass "
            f"types=[{qualified.rpartition('.')[2]}]."
        )

    def on_inexact(self, name: str, why: str) -> None:
        raise TapeError(
            f"The tape holds an instance of {name}, which cannot be rebuilt: {why}. "
            "Use values and errors that a tape can store, and record again."
        )

    def report_redacted_read(self) -> None:
        self.on_redacted_read()

    def _add(self, hints: list[Any]) -> None:
        while hints:
            hint = hints.pop()
            hints += typing.get_args(hint)
            hint = typing.get_origin(hint) or hint
            if isinstance(hint, enum.Enum):  # in a Literal
                hint = type(hint)
            if isinstance(hint, list):  # a Callable's parameters
                hints += hint
            elif id(hint) in self._seen:
                continue
            elif type(hint).__name__ == "TypeAliasType":
                self._seen.add(id(hint))
                hints.append(hint.__value__)
            elif isinstance(hint, type) and _is_stored_by_name(hint):
                self._seen.add(id(hint))
                self._known.setdefault(class_name(hint), hint)
                hints += [*_field_hints(hint), *type.__subclasses__(hint)]


class _Lenient(Decoder):
    """Finds the classes that a rebuilder finds, and refuses nothing."""

    def __init__(self, rebuilder: Rebuilder) -> None:
        super().__init__({})
        self._rebuilder = rebuilder

    def find_class(self, name: str) -> type | None:
        return self._rebuilder.find_class(name)

    def find_imported(self, name: str, base: type) -> type | None:
        return self._rebuilder.find_imported(name, base)

    def report_redacted_read(self) -> None:
        self._rebuilder.on_redacted_read()


def _is_stored_by_name(cls: type) -> bool:
    if cls.__module__ in ("enum", "pydantic.main"):  # their subclasses are not ours to choose from
        return False
    return (
        (issubclass(cls, (enum.Enum, BaseException, *BASES)) and cls.__module__ != "builtins")
        or dataclasses.is_dataclass(cls)
        or typing.is_typeddict(cls)
        or hasattr(cls, "_fields")
        or hasattr(cls, "model_fields")
    )


def _field_hints(cls: Any) -> Iterable[Any]:
    if hasattr(cls, "model_fields"):
        return [field.annotation for field in cls.model_fields.values()]
    return [hint for base in cls.__mro__ for hint in _annotations(base)]


def _hints_in(module: Module) -> Iterator[Any]:
    """Those of its methods, and of the functions and classes that it holds."""
    methods = [getattr(type(module), name, None) for name in ("forward", "aforward")]
    for value in (*methods, *vars(module).values()):
        while isinstance(value, functools.partial):
            value = value.func
        if isinstance(value, type) or typing.get_origin(value) is not None:
            yield value
        elif callable(value) and not isinstance(value, Module):
            function = value if inspect.isroutine(value) else type(value).__call__
            function = inspect.unwrap(getattr(function, "__func__", function))
            if inspect.isfunction(function):
                yield from _annotations(function)


@functools.lru_cache(maxsize=1024)
def _annotations(owner: Any) -> tuple[Any, ...]:
    """Each that can be resolved. One that names an import for type checkers spoils no other."""
    namespace = getattr(owner, "__globals__", None) or vars(sys.modules.get(owner.__module__, sys))
    found = []
    try:
        annotations = inspect.get_annotations(owner)
    except NameError:
        return ()
    for annotation in annotations.values():
        holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
        try:
            found.append(typing.get_type_hints(holder, namespace, {})["hint"])
        except Exception:
            continue
    return tuple(found)
