"""What a traced function may have read besides its arguments, and a quick test that it stands."""

import copy
import dis
import operator
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import lru_cache, partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.compiler._passes import fingerprint
from msgflux.compiler._source import Writer
from msgflux.compiler._streams import Streams, is_stream

SCALARS = (int, float, str, bytes, type(None), np.generic, np.dtype)
_LIBRARIES = sys.stdlib_module_names | {"msgflux", "numpy"}
_BULK = 256  # a longer container is compared as a whole, and not looked into
_UNSET = object()
# Methods that code calls without naming them.
_IMPLICIT = ("call", "getitem", "getattr", "iter", "len", "contains", "bool", "float", "index")


class Reader(NamedTuple):
    """One way to read a value: as generated text, and as a function."""

    text: str
    read: Callable[..., Any]


ITEM = Reader("{}[{}]", operator.getitem)
_CELL = Reader("{}.cell_contents", operator.attrgetter("cell_contents"))
_SLOT = Reader("getattr({}, {}, {})", getattr)
_CONTEXT = Reader("{}.get({})", ContextVar.get)
_LENGTH = Reader("len({})", len)
_HAS = Reader("({1} in {0})", operator.contains)
_ITSELF = Reader("{}", lambda value: value)


class _Fact(NamedTuple):
    reader: Reader
    place: tuple[object, ...]
    value: object
    is_copy: bool
    is_state: bool

    def holds(self) -> bool:
        try:
            now = self.reader.read(*self.place)
        except (LookupError, ValueError):
            return False
        return now is self.value or (
            (self.is_copy or isinstance(now, SCALARS)) and _same(now, self.value)
        )


def _same(now: Any, then: Any) -> bool:
    if type(now) is not type(then):
        return False
    if isinstance(now, np.ndarray):
        alike = now.shape == then.shape and now.dtype == then.dtype
        return bool(alike and now.tobytes() == then.tobytes())
    if isinstance(now, set | bytearray):
        return bool(now == then)
    if isinstance(now, dict):
        return _same(list(now), list(then)) and _same(list(now.values()), list(then.values()))
    if isinstance(now, list | deque):
        return len(now) == len(then) and all(map(operator.is_, now, then))
    return fingerprint(now) == fingerprint(then)


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@lru_cache(maxsize=256)
def _names(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals that the code reads, and the attributes."""
    loads = [(one.opname, one.argval) for one in _instructions(code)]
    return (
        frozenset(name for kind, name in loads if kind == "LOAD_GLOBAL"),
        frozenset(name for kind, name in loads if kind in ("LOAD_ATTR", "LOAD_METHOD")),
    )


class Guards:
    """Follows closures, globals, containers, and the attributes that users' code names.

    Attributes:
        eager: Set once something is found that generated code cannot stand in for.
    """

    def __init__(self) -> None:
        self.eager = False
        self._facts: list[_Fact] = []
        self._pinned: list[_Fact] = []
        self._home: set[str] = set()  # the packages of the code that is being compiled
        self._streams = Streams()
        self._seen: dict[int, object] = {}
        self._objects: list[tuple[object, set[str]]] = []  # each with the attributes already noted
        self._attributes = {f"__{name}__" for name in _IMPLICIT}

    def add(self, value: object) -> None:
        """Guards everything that can be reached from this value."""
        self.note(_ITSELF, value)
        while pending := [
            (owner, noted, name)
            for owner, noted in self._objects
            for name in self._attributes - noted
        ]:
            for owner, noted, name in pending:
                noted.add(name)
                self._note_attribute(owner, name)

    def note(self, reader: Reader, *place: object, state: bool = False) -> None:
        """Guards one place. A change of `state` counts even if the function itself makes it."""
        try:
            value = reader.read(*place)
        except (LookupError, ValueError):  # an empty cell, or an item that has just gone
            return
        whole = isinstance(value, np.ndarray | set | bytearray) or (
            isinstance(value, list | dict | deque) and len(value) > _BULK
        )
        if whole or reader is not _ITSELF:
            kept = copy.copy(value) if whole else value
            self._facts.append(_Fact(reader, place, kept, whole, state or self.is_state(value)))
        if not (whole or isinstance(value, SCALARS) or id(value) in self._seen):
            self._seen[id(value)] = value
            self.enter(value, state)

    def pin(self, reader: Reader, *place: object) -> None:
        """Guards which object is in one place, without looking into it."""
        self._pinned.append(_Fact(reader, place, reader.read(*place), False, True))

    def is_state(self, value: object) -> bool:
        return isinstance(value, Tensor)

    def enter(self, value: object, state: bool) -> None:
        if isinstance(value, list | dict | deque):
            keys = list(value) if isinstance(value, dict) else range(len(value))
            state = state or any(self.is_state(value[key]) for key in keys)
            self.note(_LENGTH, value, state=state)
            for key in keys:
                self.note(ITEM, value, key, state=state)
        elif isinstance(value, tuple):
            for item in value:
                self.note(_ITSELF, item, state=state)
        elif isinstance(value, MethodType):
            self.enter((value.__func__, value.__self__), False)
        elif isinstance(value, partial):
            self.enter((value.func, value.args, value.keywords), False)
        elif isinstance(value, FunctionType):
            self._enter_function(value)
        elif isinstance(value, ModuleType | type):
            if self._is_users(value.__module__ if isinstance(value, type) else value.__name__):
                self.follow(value, set())
        elif is_stream(value):
            self._streams.add(value)
        elif isinstance(value, ContextVar):
            self.note(_CONTEXT, value, _UNSET)
        elif isinstance(value, ChainMap | UserDict | UserList):
            self.note(_ITSELF, vars(value), state=state)
            self.follow(value, set())
        elif hasattr(value, "__dict__") or hasattr(type(value), "__slots__"):
            kind = type(value)
            if kind.__name__ in ("SimpleNamespace", "Namespace") or self._is_users(kind.__module__):
                self.follow(value, set())

    def follow(self, owner: object, noted: set[str], *names: str) -> None:
        """Guards these attributes, and those that users' code names, unless `noted` already."""
        self._objects.append((owner, noted))
        self._attributes.update(names)

    def adopt(self, module: str | None) -> None:
        """Count that Python module's package as users' code, even if it is an installed one."""
        if _package(module) not in _LIBRARIES:
            self._home.add(_package(module))

    def drew(self) -> bool:
        """Whether the function may have drawn random numbers that a graph would freeze."""
        return "default_rng" in self._attributes or self._streams.moved()

    def forget(self) -> None:
        """Guards only what is pinned from here on."""
        self._facts = []

    def guard(self) -> Callable[[], bool]:
        """Call it after the trace. What the function itself changed, such as a log, is let go."""
        changed = [fact for fact in self._facts if not (fact.is_state or fact.holds())]
        dropped = {id(fact) for fact in changed if not self._became_state(fact)}
        grown = {id(f.place[0]) for f in changed if f.reader is _LENGTH}
        writer = Writer(same=_same)
        tests = [
            _test(fact, writer)
            for fact in (*self._pinned, *self._facts)
            if fact.is_state or not (id(fact) in dropped or id(fact.place[0]) in grown)
        ]
        writer.lines += [
            "try:",
            f"    return {' and '.join(tests) or 'True'}",
            "except (LookupError, ValueError):",
            "    return False",
        ]
        return writer.define("holds", ()).function

    def _is_users(self, module: str | None) -> bool:
        package = _package(module)
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in self._home or not (package in _LIBRARIES or "-packages" in file)

    def _became_state(self, fact: _Fact) -> bool:
        try:
            return self.is_state(fact.reader.read(*fact.place))
        except (LookupError, ValueError):
            return False

    def _enter_function(self, function: FunctionType) -> None:
        module = function.__globals__.get("__name__")
        if not self._home:
            self.adopt(module)
        if not self._is_users(module):
            self.note(_ITSELF, getattr(function, "__wrapped__", None))
            return
        names, attributes = _names(function.__code__)
        self._attributes |= attributes | (names & {"default_rng"})
        for cell in function.__closure__ or ():
            self.note(_CELL, cell)
        for name in names:
            self.note(ITEM, function.__globals__, name)
        self.enter((function.__defaults__, function.__kwdefaults__), False)

    def _note_attribute(self, owner: object, name: str) -> None:
        is_class = isinstance(owner, type)
        own = None if is_class else getattr(owner, "__dict__", None)
        if own is not None and name in own:
            self.note(ITEM, own, name)
            return
        for base in (owner if isinstance(owner, type) else type(owner)).__mro__:
            if name in vars(base) and self._is_users(base.__module__):
                if own is not None:
                    self.note(_HAS, own, name)
                self.note(ITEM, vars(base), name)
                member = vars(base)[name]
                if isinstance(member, MemberDescriptorType) and not is_class:
                    self.note(_SLOT, owner, name, _UNSET)
                elif isinstance(member, property | staticmethod | classmethod):
                    inner = member.fget if isinstance(member, property) else member.__func__
                    self.note(_ITSELF, inner)


def _test(fact: _Fact, writer: Writer) -> str:
    now, then = fact.reader.text.format(*map(writer.refer, fact.place)), writer.refer(fact.value)
    if fact.is_copy:
        return f"same({now}, {then})"
    if isinstance(fact.value, SCALARS):
        return f"({now} is {then} or same({now}, {then}))"
    return f"{now} is {then}"
