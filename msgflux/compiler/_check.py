"""Shows that a function is safe to compile, and notes the facts on which that rests.

Code gets its values from globals, closures, arguments and attributes. The check follows them all,
and refuses any that is not allowed. What passes can depend on nothing but the facts.
"""

import builtins
import inspect
import sys
from collections.abc import Iterable
from enum import Enum, Flag
from functools import partial
from itertools import chain, product
from operator import attrgetter
from types import DynamicClassAttribute, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import is_changed
from msgflux.basics.internal import is_async, is_built_in
from msgflux.compiler import _allowed as allowed
from msgflux.compiler._bytecode import Read, reads_of
from msgflux.compiler._facts import Facts
from msgflux.nn import Module, ModuleDict, ModuleList
from msgflux.nn.internal import is_async_only, is_traceable

_LIBRARIES = sys.stdlib_module_names | {"msgflux", "numpy"}
_NUMERIC = (Tensor, np.ndarray, np.generic, float)
_PLAIN = [  # methods that only read fields, or whose work the facts would show
    *chain.from_iterable(vars(base).values() for base in (object, tuple, SimpleNamespace, Module)),
    *chain.from_iterable(vars(base).values() for base in (int, float, str, Enum, Flag)),
    ModuleList.__iadd__,
    ModuleList.__setitem__,
    ModuleDict.__setitem__,
]
_MISSING = object()

Place = tuple[str, int]  # a file and a line


class Unsafe(Exception):
    """Its text ends the sentence "It runs eagerly, since it ..."."""


class Check:
    """Follows all that some values lead to.

    Attributes:
        facts: What it has read so far.
        place: The line of users' code that it is at.
    """

    def __init__(self) -> None:
        self.facts = Facts()
        self.place: Place | None = None
        self._seen: dict[tuple[int, ...], object] = {}
        self._type_test: Place | None = None
        # In `layer.scale`, where `layer` is a local variable, any object may meet any name.
        self._objects: list[object] = []
        self._names: dict[str, Place | None] = {}

    def run(self, values: Iterable[object]) -> None:
        """Raises `Unsafe` unless all is allowed."""
        for value in values:
            self._use(value, getattr(value, "__name__", f"a {type(value).__name__}"))
        while pairs := [one for one in product(self._objects, self._names) if self._is_new(*one)]:
            for owner, name in pairs:
                self.place = self._names[name]
                self._use(self._attribute(owner, name), f".{name}")
        classes = [value for value in self._seen.values() if isinstance(value, type)]
        if self._type_test and any(issubclass(one, _NUMERIC) for one in classes):
            self.place = self._type_test
            raise Unsafe("may test whether a value is an array, which in a trace is a tensor")

    def _is_new(self, *values: object) -> bool:
        key = tuple(map(id, values))
        is_new, self._seen[key] = key not in self._seen, values[0]
        return is_new

    def _use(self, value: Any, name: str) -> None:
        """Code may call this value, keep it in a variable, or pass it on."""
        if value is isinstance:
            self._type_test = self.place
        if value is _MISSING or not self._is_new(value):
            return
        if type(value) is Tensor and value.shape:
            self.facts.note(is_changed, value)
        if allowed.is_constant(value) or allowed.is_listed(value):
            return
        if isinstance(value, FunctionType):
            self._objects.append(value)
            self._function(value, _MISSING, name)
        elif isinstance(value, MethodType):
            self._method(value.__func__, value.__self__, name)
        elif type(value) is partial:
            self._use((value.func, value.args, value.keywords), name)
        elif type(value) is np.ndarray and not value.dtype.hasobject:
            self.facts.note_all(lambda: (value.tobytes(), value.dtype, *value.shape))
        elif type(value) in allowed.CONTAINERS:
            self._items(value, name)
        else:
            self._object(value, name)

    def _items(self, held: Any, name: str) -> None:
        if len(held) > allowed.MAX_ITEMS:
            raise Unsafe(f"reads {name}, which has more than {allowed.MAX_ITEMS:,} items")
        read = partial(chain, held, held.values()) if type(held) is dict else held.__iter__
        for item in self.facts.note_all(read):
            self._use(item, name)

    def _object(self, value: Any, name: str) -> None:
        self._objects.append(value)
        if isinstance(value, ModuleType):
            return
        kind = value if isinstance(value, type) else type(value)
        if isinstance(value, Module):
            self._module(value)
        elif allowed.is_named_tuple(kind) or isinstance(value, tuple):
            self._items(() if value is kind else value, name)
        elif value is kind:
            raise Unsafe(f"uses the class {kind.__name__}, and may make no object but a NamedTuple")
        elif not (isinstance(value, Enum) or kind is SimpleNamespace or _is_users(kind.__module__)):
            raise Unsafe(f"uses {name}")
        fields = getattr(kind, "__dataclass_fields__", ())
        if fields or kind is SimpleNamespace:  # `==` reads them all
            self.facts.note_all(lambda: map(partial(getattr, value), fields or vars(value)))
        for method in allowed.PROTOCOLS:
            found = next(
                (vars(base)[method] for base in kind.__mro__ if method in vars(base)), None
            )
            if found and found not in _PLAIN and not (fields and method == "__eq__"):
                self._use(self._attribute(value, method), name)

    def _module(self, module: Module) -> None:
        self.facts.note(getattr, type(module), "__call__")
        for flag, what in (("_forward_hooks", "has hooks"), ("external", "is external")):
            if self.facts.note(getattr, module, flag):
                raise Unsafe(f"calls {module.name}, which {what}")
        if is_async_only(module):
            raise Unsafe(f"calls {module.name}, which is async")
        self._use(self._attribute(module, "forward"), module.name)

    def _attribute(self, owner: object, name: str) -> object:
        """The attribute's value, found without running users' code. For a property, `None`."""
        static, kind = inspect.getattr_static(owner, name, _MISSING), type(owner)
        if isinstance(static, property) and static.fget:
            is_class = isinstance(owner, type)
            self.facts.note(getattr, owner if is_class else kind, name)
            self._function(static.fget, _MISSING if is_class else owner, f".{name}")
            return None
        getters = [kind.__getattribute__, getattr(type(static), "__get__", None)]
        getters += [getattr(kind, "__getattr__", None)] * (static is _MISSING)
        computed = any(isinstance(one, FunctionType) and not is_built_in(one) for one in getters)
        if computed and not isinstance(static, DynamicClassAttribute):
            raise Unsafe(f"reads .{name}, which {kind.__name__} computes")
        if name == "training" and isinstance(owner, Module):
            self.facts.note(vars(owner).get, name)  # while unset, it changes under `no_grad`
        try:
            value = getattr(owner, name, None)
        except Warning:  # a filter made it an error, so code that does read it fails in its trace
            return _MISSING
        if not isinstance(value, MethodType):
            return self.facts.note(getattr, owner, name, _MISSING)
        for part in ("__func__", "__self__"):  # the method itself is another object each time
            self.facts.note(attrgetter(f"{name}.{part}"), owner)
        return value

    def _method(self, function: object, owner: Any, name: str) -> None:
        if not isinstance(function, FunctionType):
            self._use((function, owner), name)
        elif function in allowed.LISTINGS:
            pairs = (owner.named_modules, owner.named_parameters, owner.named_children)
            self.facts.note_all(lambda: [x for read in pairs for pair in read() for x in pair])
            self._use(() if "parameters" in function.__name__ else (*owner.modules(),), name)
        elif function is not Module.forward:
            trusted = function.__name__ in allowed.TRUSTED and is_traceable(owner)
            self._function(function, owner, name, trusted)

    def _function(self, function: Any, owner: Any, name: str, trusted: bool = False) -> None:
        """`owner` is the first argument, if the function is called as a method."""
        home = getattr(function, "__globals__", vars(builtins)).get("__name__", "")
        if not self._is_new(function, owner):
            return
        if home.startswith("msgflux.autodiff.") and hasattr(function, "__wrapped__"):
            self._use((function.__wrapped__, owner), name)  # made by `mf.grad` or its kin
        elif _is_users(home) and not is_async(function):
            self._users_function(function, owner, name)
        elif trusted:
            self._built_in_method(function, owner)
        else:
            raise Unsafe(f"calls {name}")

    def _built_in_method(self, function: FunctionType, module: Module) -> None:
        """It is safe, but for what it reads from its module."""
        for read in reads_of(function.__code__, frozenset({"self"})):
            if read.root == "self" and read.attributes[:1] != ("_state",):
                value = self._attribute(module, read.attributes[0]) if read.attributes else module
                if isinstance(value, MethodType) and value.__self__ is module:
                    self._function(value.__func__, module, module.name, trusted=True)
                else:
                    self._use(value, module.name)

    def _users_function(self, function: FunctionType, owner: object, name: str) -> None:
        code, outer = self.facts.note(getattr, function, "__code__"), self.place
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        first = code.co_varnames[:1] if owner is not _MISSING and code.co_argcount else ()
        for read in reads_of(code, frozenset({*first, *cells})):
            self.place = code.co_filename, read.line
            if read.refusal:
                raise Unsafe(read.refusal)
            if read.root == "super" and first and "__class__" in cells:
                self._follow(super(cells["__class__"].cell_contents, owner), read)
            elif read.is_global:
                found = self.facts.note(function.__globals__.get, read.root, _MISSING)
                built_in = partial(self.facts.note, vars(builtins).get, read.root)
                self._follow(built_in() if found is _MISSING else found, read)
            elif read.root in cells:
                self._follow(self.facts.note(getattr, cells[read.root], "cell_contents"), read)
            else:
                self._follow(owner if read.root else None, read)
        self.place = code.co_filename, code.co_firstlineno
        for part in ("__defaults__", "__kwdefaults__"):
            self._use(self.facts.note(getattr, function, part), "a default argument")
        self._use(None if first else owner, name)
        self.place = outer

    def _follow(self, value: object, read: Read) -> None:
        names, path = list(read.attributes), read.root or ""
        while names and allowed.has_attributes(value):
            path += f".{names[0]}"
            value = self._attribute(value, names.pop(0))
        if read.is_compared and (names or not isinstance(value, Enum)):
            raise Unsafe("compares two objects with `is`")
        self._use(value, path)
        for name in names:
            if read.root and name in allowed.NOT_ON_VALUES:
                raise Unsafe(f"uses {path}.{name}")
            self._names.setdefault(name, self.place)


def _is_users(module: str) -> bool:
    return module.partition(".")[0] not in _LIBRARIES
