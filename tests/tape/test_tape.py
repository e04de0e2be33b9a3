import functools
import re
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import TapeError, UsageError
from msgflux.tape import Missing


class Caller(nn.Module):
    """Calls whatever it is given."""

    def __init__(self, **members):
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *steps):
        for step in steps:
            step()


def paths(module, *steps):
    with mf.Tape() as tape:
        module(*steps)
    return [entry.path for entry in tape.entries]


def test_one_invocation_is_one_entry():
    embedding = nn.Embedding(10, 4)
    with mf.Tape() as tape:
        embedding(np.array([1, 2, 3]))
    [entry] = tape.entries
    assert (entry.name, entry.path, entry.status, entry.params) == (
        "Embedding",
        "",
        "ok",
        ("weight",),
    )
    assert entry.inputs == (mf.Spec("input", "ndarray", (3,), "int64"),)
    assert entry.outputs == (mf.Spec("output", "Tensor", (3, 4), "float32"),)
    assert (entry.parent_id, entry.module_id, entry.error) == (None, id(embedding), None)
    assert entry.duration_ns > 0


def test_specs_name_each_argument_and_result():
    with mf.Tape() as tape:
        nn.Lambda(lambda first, *rest, flag: (1.0, [1, 2]))("a", None, flag=True)
    [entry] = tape.entries
    assert [spec[:2] for spec in entry.inputs] == [
        ("first", "str"),
        ("args[0]", "NoneType"),
        ("flag", "bool"),
    ]
    assert entry.outputs == (mf.Spec("output[0]", "float"), mf.Spec("output[1]", "list", (2,)))


def test_a_shared_or_recursive_module_gives_one_entry_per_call():
    class Countdown(nn.Module):
        def forward(self, n):
            return n and self(n - 1)

    shared = Countdown()
    with mf.Tape() as tape:
        nn.Sequential(nn.Sequential(shared), nn.Sequential(shared))(1)
    assert [entry.path for entry in tape.entries] == ["", "0", "0.0", "0.0", "1", "0.0"]
    ids = [entry.id for entry in tape.entries]
    assert [entry.parent_id for entry in tape.entries] == [None, *(ids[i] for i in (0, 1, 2, 0, 4))]
    assert len(tape.find("0.*")) == 3
    assert tape.find("") == tape.entries[:1]


def test_a_module_outside_the_tree_gets_its_callers_path_and_its_name():
    outsider = Caller()
    outsider.name = "outsider"
    root = Caller(child=Caller())
    assert paths(root, lambda: root.child(outsider), outsider) == [
        "",
        "child",
        "child.outsider",
        "outsider",
    ]


def test_paths_follow_changes_to_the_tree():
    a, b, c = Caller(), Caller(), Caller()
    root = Caller(first=None, steps=[a, None], table={})
    assert paths(root, a, b) == ["", "steps.0", "Caller"]
    root.steps[1] = b
    assert paths(root, b) == ["", "steps.1"]
    root.steps.reverse()
    assert paths(root, a, b) == ["", "steps.1", "steps.0"]
    root.table["c"] = c
    assert paths(root, c) == ["", "table.c"]
    root.first = c
    assert paths(root, c) == ["", "first"]
    del root.first, root.table
    assert paths(root, c) == ["", "Caller"]


def test_parameter_names_follow_changes():
    module = Caller(weights=[])
    with mf.Tape() as tape:
        module()
        module.weights.append(nn.Parameter([1.0]))
        module()
    assert [entry.params for entry in tape.entries] == [(), ("weights.0",)]


def test_a_swapped_child_is_freed(no_collector):
    root = Caller(child=Caller())
    paths(root, root.child)
    old = weakref.ref(root.child)
    root.child = Caller()
    assert old() is None


def test_a_vocabulary_is_read_once_however_many_requests_follow():
    class Vocabulary(dict):
        reads = 0

        def items(self):
            Vocabulary.reads += 1
            return super().items()

        values = __iter__ = items

    root = Caller(config={"words": Vocabulary((str(i), i) for i in range(50_000))}, child=Caller())
    for request in range(5):
        root.recent = [request]
        root.config["words"][f"new {request}"] = 0
        assert paths(root, root.child, Caller()) == ["", "child", "Caller"]
    assert Vocabulary.reads == 1


def test_nested_tapes_each_see_their_own_calls_and_paths():
    root, inner = Caller(child=Caller(leaf=Caller())), mf.Tape()

    def inside():
        with inner, mf.traced("block"):
            root.child(root.child.leaf, Caller())

    assert paths(root, inside) == ["", "block", "child", "child.leaf", "child.Caller"]
    assert [entry.path for entry in inner.entries] == ["block", "", "leaf", "Caller"]
    assert inner.entries[0].parent_id is None


class Request(nn.Module):
    def __init__(self):
        self.threaded = nn.Lambda(self.in_thread)
        self.leaf = nn.Lambda(self.on_loop)

    async def on_loop(self, n):
        await anyio.lowlevel.checkpoint()

    def in_thread(self, n):
        self.leaf(n)

    async def aforward(self, n):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.threaded.acall, n)
            tasks.start_soon(self.leaf.acall, n)


def test_overlapping_calls_land_on_their_own_tapes(anyio_backend):
    shared, tapes = Request(), {}

    async def request(n):
        with mf.Tape(values=True) as tapes[n]:
            await shared.acall(n)

    async def serve(numbers):
        async with anyio.create_task_group() as tasks:
            for n in numbers:
                tasks.start_soon(request, n)

    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(lambda i: anyio.run(serve, range(i, 1000, 4), backend=anyio_backend), range(4))
        )
    assert len(tapes) == 1000
    for n, tape in tapes.items():
        path = {entry.id: entry.path for entry in tape.entries}
        edges = sorted((entry.path, path.get(entry.parent_id, "-")) for entry in tape.entries)
        assert edges == [("", "-"), ("leaf", ""), ("leaf", "threaded"), ("threaded", "")]
        assert {(entry.args, entry.status) for entry in tape.entries} == {((n,), "ok")}


class Hostile:
    def __repr__(self):
        raise AssertionError

    def __getattribute__(self, name):
        raise AssertionError


@pytest.mark.parametrize("values", [False, True])
def test_awkward_values_are_recorded_and_left_untouched(values):
    class Huge(list):
        def __iter__(self):
            raise AssertionError

    lock, generator, cycle = threading.Lock(), (n for n in range(3)), []
    cycle += [cycle, cycle]
    awkward = [lock, generator, Huge(range(10**6)), Hostile(), cycle]
    with mf.Tape(values=values) as tape:
        nn.Lambda(lambda *args: tuple(range(10**6)))(*awkward)
    [entry] = tape.entries
    assert [spec.type for spec in entry.inputs] == ["lock", "generator", "Huge", "Hostile", "list"]
    assert entry.outputs == (mf.Spec("output", "tuple", (10**6,)),)
    assert (lock.locked(), list(generator)) == (False, [0, 1, 2])
    assert "Hostile" in str(tape)
    if values:
        assert [type(value) for value in entry.args] == [Missing] * 4 + [list]
        assert entry.args[4] == [Missing("list", "it contains itself")] * 2


def test_values_are_kept_as_they_were():
    def grow(items, *, array):
        items.append(2)
        array[0] = 9
        return items

    with mf.Tape(values=True) as tape:
        nn.Lambda(grow)([1], array=np.zeros(1)).append(3)
    [entry] = tape.entries
    assert (entry.args, entry.kwargs["array"].tolist(), entry.output) == (([1],), [0], [1, 2])


def test_values_must_be_asked_for():
    with mf.Tape() as tape:
        Caller()()
    with pytest.raises(TapeError, match="values=True"):
        _ = tape.entries[0].args


def test_a_tape_stops_growing_and_gradients_go_on():
    layer = nn.Linear(1, 1)
    with mf.Tape(grad=True, max_entries=3) as tape:
        total = sum(layer([1.0]) for _ in range(10))
    tape.backward(total)
    assert (len(tape.entries), tape.dropped, layer.bias.grad.tolist()) == (3, 7, [10])
    assert "(7 more dropped)" in str(tape)


def test_an_error_is_summarised():
    def parse(text):
        return int(text)

    with mf.Tape() as tape, pytest.raises(ValueError, match="literal"):
        nn.Sequential(parse)("x")
    for entry in tape.entries:
        assert (entry.status, entry.error.type, entry.outputs) == ("error", "ValueError", ())
        assert "invalid literal" in entry.error.message
        assert entry.error.frames[-1].endswith(" in parse")


def test_metadata_is_the_contexts():
    with mf.ExecutionContext(metadata={"a": 1}), mf.Tape() as tape:
        assert tape.metadata == {"a": 1}
        with mf.ExecutionContext(metadata={"b": 2}):
            Caller()()
    assert tape.metadata == {"a": 1, "b": 2}


def test_a_tape_records_one_block():
    with mf.Tape() as tape:
        pass
    with pytest.raises(UsageError, match="new Tape"), tape:
        pass


def without_times(tape):
    return re.sub(r" +[\d.]+ (µs|ms|s)\b", "  T", str(tape))


def test_the_printed_tree():
    def check(x):
        mf.annotate(cache="miss\n")
        raise KeyError("no")

    model = nn.Sequential(nn.Sequential(nn.Linear(2, 1)), check)
    with mf.Tape() as tape, pytest.raises(KeyError):
        model(np.ones((3, 2), np.float32))
    assert without_times(tape).splitlines() == [
        "Tape of 4 calls",
        "Sequential(float32[3, 2])  T  ✗ KeyError",
        "├─ 0: Sequential(float32[3, 2]) → float32[3, 1]  T",
        "│  └─ 0: Linear(float32[3, 2]) → float32[3, 1]  T",
        "└─ 1: check(float32[3, 1])  T  cache=miss\\n  ✗ KeyError: 'no'",
    ]


def test_a_long_run_of_siblings_is_folded_but_failures_show():
    with mf.Tape() as tape, pytest.raises(ZeroDivisionError):
        Caller()(*[Caller()] * 50, nn.Lambda(lambda: 1 / 0))
    lines = without_times(tape).splitlines()
    assert len(lines) == 24
    assert "ZeroDivisionError" in lines[-2]
    assert lines[-1] == "└─ … 30 more"


def test_an_argument_is_redacted_by_its_name_through_flow_modules_and_decorators():
    def login(user, password): ...

    decorated = functools.wraps(login)(lambda *args: login(*args))
    for step in (login, decorated, functools.partial(login)):
        with mf.Tape(values=True) as tape:
            nn.Sequential(nn.Retry(nn.Fallback(step)))("ada", "hunter2")
        assert [entry.args for entry in tape.entries] == [("ada", "[redacted]")] * 4


def test_closing_cancels_open_entries_and_keeps_their_attributes():
    tape = mf.Tape().__enter__()

    def close():
        mf.annotate(stage="waiting")
        tape.__exit__()

    nn.Lambda(close)()
    assert [(e.status, e.attributes) for e in tape.entries] == [("cancelled", {"stage": "waiting"})]
