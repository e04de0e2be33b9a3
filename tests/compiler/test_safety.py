"""What is compiled and what runs eagerly. Either way, a call gives what the eager call gives."""

import argparse
import dataclasses
import enum
import functools
import itertools
import math
import os
import threading
import time
import warnings
from collections import ChainMap, OrderedDict, UserDict, deque
from contextvars import ContextVar
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

import msgflux as mf
import msgflux.nn as nn
from msgflux.nn import functional as F

X = np.linspace(-1, 1, 8).reshape(2, 4)


def linear():
    return nn.Linear(4, 4, dtype=np.float64)


def values(result):
    if isinstance(result, dict | tuple | list):
        items = result.values() if isinstance(result, dict) else result
        return np.concatenate([np.ravel(values(item)) for item in items])
    return result.value() if isinstance(result, mf.Tensor) else result


class Mode(enum.Enum):
    PLAIN = 1
    DOUBLE = 2


@dataclasses.dataclass(frozen=True)
class Config:
    heads: int = 2
    mode: Mode = Mode.DOUBLE
    base: float = 100.0

    @property
    def scale(self):
        return 1 / math.sqrt(self.heads)


class Pair(NamedTuple):
    first: object
    second: object

    def total(self):
        return self.first + self.second


class Adapted(nn.Linear):
    def __init__(self):
        super().__init__(4, 4, dtype=np.float64)
        self.base, self.lock = linear(), threading.Lock()

    def forward(self, x):
        return super().forward(x) + self.base(x)


class Attention(nn.Module):
    def __init__(self):
        self.config, self.norm = Config(), nn.LayerNorm(4, dtype=np.float64)
        self.query, self.key, self.value = linear(), linear(), linear()
        self.register_buffer("mask", np.tri(2, dtype=bool))

    @staticmethod
    def split(x, config):
        return x.reshape(len(x), config.heads, -1).swapaxes(0, 1) * config.scale

    def forward(self, x, bias=None):
        if x.ndim != 2:
            raise ValueError(f"Expected a matrix, not {x.shape}")
        q, k, v = (self.split(f(x), self.config) for f in (self.query, self.key, self.value))
        scores = np.where(self.mask, q @ k.mT, -float("inf"))
        y = (F.softmax(scores, axis=-1) @ v).swapaxes(0, 1).reshape(x.shape)
        return self.norm(x + y if bias is None else bias)


class Stack(nn.Module):
    def __init__(self):
        self.listed, self.plain = nn.ModuleList([linear(), linear()]), [linear(), nn.Tanh()]
        self.heads, self.config = nn.ModuleDict({"a": linear(), "b": Adapted()}), Config()

    def forward(self, x):
        hidden, outputs = [], {}
        for index, layer in enumerate(itertools.chain(self.listed[1:], reversed(self.plain))):
            x = layer(x) * (index + self.config.mode.value)
            hidden.append(x)
        for name, head in self.heads.items():
            outputs[name] = head(np.concatenate(hidden))
        positions = np.zeros(x.shape)
        positions[:, 0::2] = np.sin(np.arange(2) / self.config.base)
        total = positions * (self.config.mode == Mode.DOUBLE)
        total = total + sum((p**2).sum() for p in self.parameters())
        total += x
        return outputs, Pair(total, x), Pair(x, x).total()


def with_no_grad(x):
    with mf.no_grad():
        y = x * 2
    return x + y


def fills_its_own(x):
    rows, h = [], x
    parts, table, sums = [-row for row in x], np.zeros(x.shape, dtype=x.dtype), {"all": x * 2}
    parts.reverse()
    rows.append(h)
    table[0, 0] += 1
    table[1:] += 2
    sums["all"] += table
    return rows, parts, sums


def matches(x):
    match {"by": 2}:
        case {"by": by}:
            return x * by


def delegates(x):
    yield from (x, -x * 2)


def scaled(x, by=2.0, *, xp=np):
    return xp.tanh(x) * by


def defined(text):
    """Since pytest rewrites the asserts in this file."""
    exec(text, names := {})
    return names["f"]


ORDINARY = {
    "a subclass": Adapted,
    "attention": Attention,
    "containers": Stack,
    "no_grad": lambda: with_no_grad,
    "its own containers": lambda: fills_its_own,
    "a decorator": lambda: mf.no_grad()(scaled),
    "a gradient": lambda: mf.grad(lambda x: scaled(x).sum()),
    "a partial": lambda: functools.partial(scaled, by=3),
    "a chain": lambda: linear() >> np.tanh >> (lambda x: x.at[0].set(1.0)) >> mf.compile(Adapted()),
    "kinds of enum": lambda: functools.partial(
        lambda x, members: x * all(members),
        members=[kind("Kind", "A").A for kind in (enum.IntEnum, enum.StrEnum, enum.IntFlag)],
    ),
    "match": lambda: matches,
    "yield from": lambda: lambda x: sum(delegates(x)),
    "spaces": lambda: lambda x: x * np.r_[np.geomspace(1, 2, 2), np.logspace(0, 1, 2)],
    "a dtype test": lambda: lambda x: x * np.issubdtype(x.dtype, np.floating) * callable(scaled),
    "type tests beside a dtype": lambda: (
        lambda x, by="a": (
            (x[0] if isinstance(x, tuple | list) else x).astype(np.float64)
            * float(isinstance(by, (str, int)))
        )
    ),
    "is with an enum": lambda: lambda x, mode=Mode.PLAIN: x * (mode is not Mode.DOUBLE),
    "a type test": lambda: lambda x: x * isinstance(x.shape, tuple),
    "an assert": lambda: defined("def f(x):\n assert x.ndim == 2, f'{x.shape}'\n return -x"),
    "code without source": lambda: eval("lambda x: [row * 2 for row in x]"),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_code_is_compiled(name):
    f = ORDINARY[name]()
    compiled = mf.compile(f)
    assert "is compiled" in compiled.explain(X)
    assert_allclose(values(compiled(X)), values(f(X)))


@dataclasses.dataclass(slots=True)
class Slotted:
    k: float


class Settings:
    def __init__(self, **held):
        self.held = held

    def __getitem__(self, key):
        return self.held[key]


class Computed(Settings):
    def __getattr__(self, name):
        return self.held[name]


def thread_local():
    local = threading.local()
    local.k = 1.0
    return local


def set_k(holder):
    holder.k = 3.0


def update(holder):
    holder.update(k=3.0)


def k_of(holder):
    return holder.k


def class_with_k():
    return type("Defaults", (), {"k": 1.0})()


def function_with_k():
    def function():
        pass

    function.k = 1.0
    return function


def callable_member():
    held = {"k": 1.0}

    class Schedule(enum.Enum):
        FLAT = 1

        def __call__(self):
            return held["k"]

    return Schedule.FLAT, held


# How to make a holder of 1.0, read it, and change it to 3.0.
WATCHED = {
    "slots": (lambda: Slotted(1.0), lambda s: s.k, set_k),
    "a helper": (lambda: SimpleNamespace(k=1.0), lambda s: k_of(s), set_k),
    "a function": (function_with_k, lambda s: k_of(s), set_k),
    "an enum's method": (callable_member, lambda s: s[0](), lambda s: update(s[1])),
    "an index": (lambda: Settings(k=1.0), lambda s: s["k"], lambda s: update(s.held)),
    "a nest": (lambda: [{"k": 1.0}], lambda s: s[0].get("k"), lambda s: update(s[0])),
    "a subclass of tuple": (
        lambda: type("Row", (tuple,), {})([{"k": 1.0}]),
        lambda s: s[0]["k"],
        lambda s: update(s[0]),
    ),
    "a new key": (dict, lambda s: s.get("k", 1.0), update),
    "a deque": (lambda: deque([1.0], 1), lambda s: s[-1], lambda s: s.append(3.0)),
    "an array": (lambda: np.ones(()), lambda s: s, lambda s: s.fill(3)),
    "a class": (class_with_k, lambda s: s.k, lambda s: set_k(type(s))),
    "a shadow": (class_with_k, lambda s: s.k, set_k),
    "equality": (lambda: Slotted(1.0), lambda s, t=Slotted(1.0): 1 if s == t else 3, set_k),  # noqa: B008
    "a default": (
        lambda: lambda k=1.0: k,
        lambda s: s(),
        lambda s: setattr(s, "__defaults__", (3.0,)),
    ),
    "new code": (
        lambda: lambda: 1,
        lambda s: s(),
        lambda s: setattr(s, "__code__", (lambda: 3).__code__),
    ),
    "a new child": (
        lambda: nn.ModuleList([linear()]),
        lambda s: len(list(s.parameters())) - 1,
        lambda s: setattr(s[0], "extra", linear()),
    ),
}
UNWATCHED = {
    "getattr": (lambda: SimpleNamespace(), lambda s: getattr(s, "k", 1.0), set_k),
    "hasattr": (nn.Module, lambda s: 3 if hasattr(s, "k") else 1, set_k),
    "vars": (lambda: SimpleNamespace(k=1.0), lambda s: vars(s)["k"], set_k),
    "__dict__": (lambda: SimpleNamespace(k=1.0), lambda s: s.__dict__["k"], set_k),
    "__getattr__": (lambda: Computed(k=1.0), lambda s: s.k, lambda s: update(s.held)),
    "a library's object": (lambda: argparse.Namespace(k=1.0), lambda s: s.k, set_k),
    "a thread-local": (thread_local, lambda s: s.k, set_k),
    "a ChainMap": (lambda: ChainMap({}, {"k": 1.0}), lambda s: s["k"], update),
    "a UserDict": (lambda: UserDict(k=1.0), lambda s: s["k"], update),
    "a subclass of dict": (lambda: OrderedDict(k=1.0), lambda s: s["k"], update),
    "a context": (lambda: ContextVar("k", default=1.0), lambda s: s.get(), lambda s: s.set(3.0)),
    "a record": (
        lambda: np.ones(1, [("k", float)])[0],
        lambda s: s[0],
        lambda s: s.__setitem__(0, 3),
    ),
    "a set": (lambda: {0}, len, lambda s: s.update({1, 2})),
    "a long list": (lambda: [[1.0]] * 1001, lambda s: s[0][0], lambda s: s[0].insert(0, 3.0)),
    "requires_grad": (
        linear,
        lambda s: 3 - 2 * s.bias.requires_grad,
        lambda s: s.requires_grad_(False),
    ),
    "a parameter's value": (lambda: nn.Parameter(1.0), lambda s: s.item(), lambda s: s.assign(3.0)),
    "its text": (lambda: nn.Parameter(1.0), lambda s: float(f"{s:f}"), lambda s: s.assign(3.0)),
}


@pytest.mark.parametrize("as_argument", [False, True])
@pytest.mark.parametrize("name", [*WATCHED, *UNWATCHED])
def test_a_change_takes_effect_on_the_next_call(name, as_argument):
    make, read, change = {**WATCHED, **UNWATCHED}[name]
    holder = make()
    compiled = mf.compile(lambda x, given: x * read(given) if as_argument else x * read(holder))
    args = X, holder if as_argument else None
    assert ("is compiled" in compiled.explain(*args)) == (name in WATCHED)
    for _ in range(2):
        assert_allclose(compiled(*args).value(), X)
    change(holder)
    assert_allclose(compiled(*args).value(), X * 3)


def test_the_surroundings_are_read_on_each_call(monkeypatch):
    environment = mf.compile(lambda x: x * float(os.environ["SCALE"]))
    clock = mf.compile(lambda x: x * time.time())
    optimizer = mf.optim.SGD(linear().parameters(), lr=1.0)
    rate = mf.compile(lambda x: x * optimizer.lr)
    for scale in (1.0, 2.0):
        monkeypatch.setenv("SCALE", str(scale))
        monkeypatch.setattr(time, "time", functools.partial(float, scale))
        optimizer.lr = scale
        for compiled in (environment, clock, rate):
            assert_allclose(compiled(X).value(), X * scale)


def test_a_name_that_a_library_does_not_list_is_checked_too(monkeypatch):
    compiled = mf.compile(lambda x, xp=np: x * len(xp.version.version))
    assert_allclose(compiled(X).value(), X * len(np.__version__))
    monkeypatch.setattr(np.version, "version", "1")
    assert_allclose(compiled(X).value(), X)


def test_a_deprecated_name_matters_only_to_code_that_reads_it():
    library = ModuleType("library")
    library.__getattr__ = lambda name: warnings.warn(name, DeprecationWarning, stacklevel=2)
    assert "is compiled" in mf.compile(lambda x, xp=library: x.sum()).explain(X)
    with pytest.raises(DeprecationWarning, match="old"):
        mf.compile(lambda x, xp=library: x * xp.old)(X)


class Stateful(nn.Module):
    def __init__(self):
        mf.manual_seed(0)
        self.calls, self.mask, self.log, self.cache = 0, None, [], {}
        self.decay, self.layer, self.dropout = np.ones(4), linear(), nn.Dropout().train()
        self.rng, self.ticks = np.random.default_rng(0), itertools.count()

    def counts(self, x):
        self.calls += 1
        return x * self.calls

    def fills_in(self, x):
        if self.mask is None:
            self.mask = x > 0
        return x * self.mask

    def appends(self, x):
        self.log.append(x)
        return sum(self.log)

    def appends_by_another_name(self, x):
        log = self.log
        log.append(x)
        return sum(log)

    def _held(self):
        return self.cache, self.log

    def appends_to_a_result(self, x):
        log = next(iter([self.log]))
        log.append(x)
        return sum(log)

    def appends_to_a_part(self, x):
        _, log = self._held()
        log.append(x)
        return sum(log)

    def appends_to_either(self, x):
        log = self.log if x.ndim == 2 else []
        log.append(x)
        return sum(log)

    def appends_to_a_keyword(self, x):
        def add(*, log):
            if log is None:
                log = []
            log.append(x)
            return sum(log)

        return add(log=self.log)

    def stores_in_a_result(self, x):
        cache = {"a": self.cache}.get("a")
        cache["total"] = cache.get("total", 0) + x
        return cache["total"]

    def stores(self, x):
        self.cache["total"] = self.cache.get("total", 0) + x
        return self.cache["total"]

    def decays(self, x):
        decay = self.decay
        decay *= 0.5
        return x * decay

    def writes_out(self, x):
        return x * np.multiply(self.decay, 0.5, out=self.decay)

    def draws(self, x):
        return x + self.rng.normal()

    def advances(self, x):
        return x * next(self.ticks)

    def seeds(self, x):
        mf.manual_seed(1)
        return self.dropout(x)

    def assigns(self, x):
        self.layer.bias.assign(np.ones(4) + self.layer.bias.value())
        return self.layer(x)

    def branches(self, x):
        return x if x.sum() > 1 else -x

    def catches(self, x):
        try:
            return x * float(x[0, 0])
        except Exception:
            return x

    def tests_for_an_array(self, x):
        return x / 255 if isinstance(x, np.ndarray) else x * 1

    def tests_for_a_list_or_an_array(self, x):
        return x / 255 if isinstance(x, (list, np.ndarray)) else x * 1

    def matches_rows(self, x):
        match x:
            case [first, _]:
                return first
        return x

    def looks_up_a_scalar(self, x):
        return x * {1.0: 5}.get(x.max(), 1)

    def tests_identity(self, x):
        return x * (x is X)


@pytest.mark.parametrize("name", [name for name in vars(Stateful) if not name.startswith("_")])
def test_code_with_effects_does_what_it_does_eagerly(name):
    compiled, eager = mf.compile(getattr(Stateful(), name)), getattr(Stateful(), name)
    for _ in range(4):
        result = compiled(X)
        assert isinstance(result, mf.Tensor)
        assert_allclose(result.value(), values(eager(X)))
    assert "runs eagerly" in compiled.explain(X)


def test_zero_grad_inside_runs_on_each_call():
    model = linear()
    optimizer = mf.optim.SGD(model.parameters())
    for clear in (optimizer.zero_grad, model.zero_grad):
        loss_of = mf.compile(lambda x, clear=clear: clear() or model(x).sum())
        for _ in range(3):
            with mf.Tape(grad=True):
                loss = loss_of(X)
            loss.backward()
        assert_allclose(model.bias.grad, [2] * 4)


def test_a_change_to_a_list_argument_reaches_the_caller():
    def collect(x, rows):
        rows += [x * 2]
        return x

    mf.compile(collect)(X, rows := [])
    assert_allclose(rows, [X * 2])


def test_a_write_happens_again_after_the_caller_undoes_it():
    seen = np.zeros(4)
    compiled = mf.compile(lambda x: x * np.add(seen, 1, out=seen))
    for _ in range(4):
        assert_allclose(compiled(X).value(), X)
        assert_allclose(seen, 1)
        seen.fill(0)


def test_a_forward_that_is_replaced_runs(monkeypatch):
    model = nn.ReLU()
    compiled = mf.compile(model)
    compiled(X)
    monkeypatch.setattr(nn.ReLU, "forward", lambda self, x: x * 2)
    assert_allclose(compiled(X).value(), X * 2)
    model.forward = np.tanh
    assert_allclose(compiled(X).value(), np.tanh(X))


def test_any_result_and_any_error_come_as_they_are():
    assert mf.compile(lambda x: Slotted(x))(X).k is X
    with pytest.raises(ValueError, match=r"not \(4,\)"):
        mf.compile(Attention())(X[0])


def test_explain_names_a_class_and_what_would_compile():
    text = mf.compile(lambda x: Slotted(x)).explain(X)
    assert "uses the class Slotted, and may make no object but a NamedTuple" in text


@pytest.mark.parametrize(
    ("name", "reason", "line"),
    [
        ("counts", "assigns to calls", "self.calls += 1"),
        ("appends", "uses self.log.append", "self.log.append(x)"),
        ("draws", "uses self.rng.normal", "return x + self.rng.normal()"),
        ("branches", "cannot be traced: The value of", "return x if x.sum() > 1 else -x"),
    ],
)
def test_explain_gives_the_reason_and_the_line(name, reason, line):
    first, second = mf.compile(getattr(Stateful(), name)).explain(X).splitlines()
    assert first.startswith(f"{name} runs eagerly, since it {reason}")
    assert second.startswith(f"{__file__}:")
    assert second.endswith(f": {line}")
