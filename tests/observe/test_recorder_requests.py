"""What the flight recorder stores of each request."""

import contextvars
import weakref
from collections import Counter
from contextlib import suppress
from unittest import mock

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import DeadlineError
from msgflux.observe import FlightRecorder, find_tapes
from tests.support import Witness
from tests.support.flows import Fault, Forest
from tests.support.steps import Hang, fail, rows

pytestmark = pytest.mark.anyio


async def recorded(folder, module, *args, beside=(), **options):
    recorder = FlightRecorder(folder, **{"sample": 1} | options)
    with mf.ExecutionContext(hooks=[recorder, *beside]), suppress(Exception):
        await module.acall(*args)
    recorder.close()
    [tape] = find_tapes(folder)
    return tape


def facts(tape):
    """Everything but ids and times, with each entry's ancestry in place of its parent's id."""
    lines = {None: ()}
    for e in tape.entries:
        own = (e.path, e.name, e.status, e.inputs, e.outputs, e.params, str(e.attributes))
        lines[e.id] = (*lines[e.parent_id], (*own, e.error and e.error.type))
    return Counter(lines.values())


async def echo(*args, **kwargs):
    mf.annotate(count=len(args) + len(kwargs))
    return args


class Mixed(nn.Module):
    """Makes every kind of call."""

    def __init__(self, repeats):
        self.repeats = repeats
        self.echo, self.hooked = nn.Lambda(echo), nn.Lambda(echo)
        self.hooked.register_forward_hook(lambda module, args, kwargs, output: "hooked")
        self.grow = nn.Lambda(lambda items: items.append(0) or items)
        self.make = nn.Lambda(list, blocking=False)
        self.layers = nn.Sequential(nn.Linear(2, 3), nn.Parallel(nn.ReLU(), lambda x: self.echo(x)))
        self.fails = nn.Fallback(nn.Retry(fail(KeyError), 2, backoff=0), nn.Timeout(Hang(), 0.001))

    async def aforward(self):
        for _ in range(self.repeats):
            await self.echo.acall(1, two=2)
        items = await self.make.acall()
        await self.grow.acall(items)
        await self.grow.acall(items=items)
        await self.hooked.acall()
        await self.layers.acall((1.0, 2.0))
        await nn.Timeout(echo, 60).acall()
        with mf.traced("block"):
            await self.echo.acall()
        with mf.ExecutionContext(metadata={"inner": True}):
            await self.echo.acall()
        await self.fails.acall()


@pytest.mark.parametrize("repeats", [1, 300])
async def test_the_tape_is_the_one_that_it_stores_beside_another_observer(tmp_path, repeats):
    alone = await recorded(tmp_path / "alone", Mixed(repeats), sample=0)
    usual = await recorded(tmp_path / "usual", Mixed(repeats), beside=[mf.ForwardHooks()])
    assert facts(alone) == facts(usual)
    assert len(alone.entries) == repeats + 22
    assert alone.entries[0].error.type == "DeadlineError"


@pytest.mark.parametrize("argument", ["text", ["a", "list"]])
@pytest.mark.parametrize("hooked", [False, True])
@pytest.mark.parametrize("last", [echo, repr, fail(KeyError)])
async def test_so_is_the_outermost_entry(tmp_path, argument, hooked, last):
    class Outermost(nn.Module):
        async def aforward(self, value):
            mf.annotate(before=1)
            if isinstance(value, list):
                value.clear()
            return await step.acall(value)

    root, step = Outermost(), nn.Lambda(last, blocking=False)
    if hooked:
        root.register_forward_hook(lambda module, args, kwargs, output: 0)
    with mf.ExecutionContext(metadata={"request": 7}):
        alone = await recorded(tmp_path / "alone", root, argument[:])
        usual = await recorded(tmp_path / "usual", root, argument[:], beside=[mf.ForwardHooks()])
    assert facts(alone) == facts(usual)
    assert alone.metadata == {"trace_id": alone.id, "request": 7}


async def test_requests_in_one_task_are_judged_one_by_one(tmp_path):
    async def serve(what):
        await anyio.sleep(0.6 if what == "slow" else 0)
        return await (broken if what == "broken" else sound).acall(what)

    root, sound, broken = nn.Lambda(serve), nn.Lambda(str.upper), nn.Lambda(fail(KeyError))
    with mf.register_global_hooks(recorder := FlightRecorder(tmp_path, sample=0, slower_than=0.5)):
        for what in ("quick", "slow", "quick", "broken", "quick"):
            with mf.ExecutionContext(metadata={"what": what}), suppress(KeyError):
                await root.acall(what)
    recorder.close()
    found = [(tape.metadata["what"], len(tape.entries)) for tape in find_tapes(tmp_path)]
    assert found == [("slow", 2), ("broken", 2)]


@pytest.mark.parametrize("argument", ["text", ["a", "list"]])
async def test_the_sample_is_the_share_asked_for(tmp_path, argument):
    async def serve(value):
        return "done"

    root = nn.Lambda(serve)
    with mf.ExecutionContext(hooks=[recorder := FlightRecorder(tmp_path, sample=0.2)]):
        for _ in range(2000):
            await root.acall(argument)
    recorder.close()
    assert 290 < len(list(tmp_path.iterdir())) < 510  # six standard deviations


async def test_a_closed_recorder_stores_nothing(tmp_path):
    recorder = FlightRecorder(tmp_path, sample=1)
    with mf.ExecutionContext(hooks=[recorder]):
        await nn.Sequential(echo, lambda _: recorder.close()).acall()
        await nn.Sequential(echo).acall()
    recorder.flush()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("spec", [mf.ForwardHooks, FlightRecorder])
async def test_a_mock_observer_sees_every_call(spec):
    with mf.ExecutionContext(hooks=[observer := mock.Mock(spec=spec)]):
        assert await nn.Sequential(echo).acall(1) == (1,)
    begin, end = "on_forward_begin", "on_forward_end"
    assert [call[0] for call in observer.mock_calls] == [begin, begin, end, end]


@pytest.mark.parametrize("seed", range(30))
async def test_the_entries_of_a_random_tree_nest_and_have_their_modules_paths(tmp_path, seed):
    root = nn.Sequential(Forest(seed).tree().module)
    recorder = FlightRecorder(tmp_path, sample=0, keep=lambda call: call.module is root)
    with mf.ExecutionContext(hooks=[recorder]), suppress(Fault, DeadlineError):
        await root.acall(0)
    recorder.close()
    tape = next(tape for tape in find_tapes(tmp_path) if tape.entries[0].module_id == id(root))
    paths = {id(module): path for path, module in root.named_modules()}
    by_id = {entry.id: entry for entry in tape.entries}
    assert len(by_id) == len(tape.entries) > 1
    for entry in tape.entries[1:]:
        parent = by_id[entry.parent_id]
        assert entry.path == paths[entry.module_id]
        assert entry.status != "running"
        assert entry.start_ns >= parent.start_ns
        if entry.status == parent.status == "ok":
            assert 0 < entry.duration_ns <= parent.start_ns + parent.duration_ns - entry.start_ns


async def test_an_observer_that_joins_inside_sees_whole_parents(tmp_path):
    async def inside():
        mf.annotate(early=1)
        with mf.ExecutionContext(hooks=[witness]), mf.register_global_hooks(late):
            await nn.Lambda(echo).acall()
        mf.annotate(late=2)

    async def registers():
        with mf.register_global_hooks(late):
            await nn.Lambda(echo).acall()

    witness, late = Witness(), Witness()
    tape = await recorded(tmp_path, nn.Parallel({"a": inside, "b": nn.Sequential(registers)}))
    [call] = witness.ended
    assert (call.path, call.parent.path, call.parent.parent.name) == ("a.echo", "a", "Parallel")
    assert (call.parent.status, call.trace_id) == ("ok", tape.id)
    assert tape.find("a")[0].attributes == {"flow.branch": "a", "early": 1, "late": 2}
    assert "b.0.echo" in [call.path for call in late.ended]


@pytest.mark.parametrize("method", ["on_forward_begin", "on_forward_end"])
@pytest.mark.parametrize("how", ["subclass", "delegate"])
async def test_an_observer_built_on_the_recorder_sees_every_call(tmp_path, method, how):
    def counting(self, call):
        seen.append(call.path)
        getattr(FlightRecorder, method)(recorder, call)

    class Delegating(mf.ForwardHooks):
        def on_forward_begin(self, call):
            recorder.on_forward_begin(call)

        def on_forward_end(self, call):
            recorder.on_forward_end(call)

    seen = []
    if how == "subclass":
        observer = recorder = type("Own", (FlightRecorder,), {method: counting})(tmp_path, sample=1)
    else:
        recorder = FlightRecorder(tmp_path, sample=1)
        observer = type("Own", (Delegating,), {method: counting})()
    with mf.ExecutionContext(hooks=[observer]):
        await nn.Sequential(echo, echo).acall()
    recorder.close()
    [tape] = find_tapes(tmp_path)
    assert sorted(seen) == [entry.path for entry in tape.entries] == ["", "0", "1"]


async def test_paths_follow_a_tree_that_changes_between_requests(tmp_path):
    class Pool(nn.Module):
        def __init__(self):
            self.first, self.pool = nn.Lambda(echo), [nn.Lambda(echo), nn.Lambda(echo)]

        async def aforward(self):
            for step in steps:
                await step.acall()

    async def paths(name):
        for attempt in "ab":  # the second goes by what the first has found
            tape = await recorded(tmp_path / name / attempt, root)
            yield [entry.path for entry in tape.entries[2:]]

    root = nn.Sequential(inner := Pool())
    steps = [inner.first, *inner.pool]
    assert [p async for p in paths("new")] == [["0.first", "0.pool.0", "0.pool.1"]] * 2
    inner.pool.reverse()
    assert [p async for p in paths("turned")] == [["0.first", "0.pool.1", "0.pool.0"]] * 2
    inner.pool[0] = nn.Lambda(echo)
    assert [p async for p in paths("replaced")] == [["0.first", "0.pool.1", "0.echo"]] * 2
    inner.second = inner.first
    del inner.first
    assert [p async for p in paths("renamed")] == [["0.second", "0.pool.1", "0.echo"]] * 2


async def test_a_call_keeps_its_path_when_the_tree_changes_during_the_request(tmp_path):
    class Changes(nn.Module):
        def __init__(self):
            self.model = nn.Lambda(echo)
            self.pool = [nn.Lambda(echo), nn.Lambda(echo)]
            self.cache = {"fr": nn.Lambda(echo)}

        async def aforward(self):
            for _ in range(3):
                await self.model.acall()
                self.model = nn.Lambda(echo)
            await self.pool[0].acall()
            self.pool.reverse()
            await self.cache["fr"].acall()
            del self.cache["fr"]
            self.model = None
            await nn.Lambda(echo).acall()

    tape = await recorded(tmp_path, Changes())
    assert [e.path for e in tape.entries] == ["", *["model"] * 3, "pool.0", "cache.fr", "echo"]


async def test_a_running_call_that_is_moved_names_its_children_as_usual(tmp_path):
    class Moved(nn.Module):
        def __init__(self):
            self.child = nn.Lambda(echo)

        async def aforward(self, steps=None):
            if steps:
                steps["all"].insert(0, nn.Lambda(echo))
                await steps["all"][0].acall()
            await self.child.acall()

    class Root(nn.Module):
        def __init__(self):
            self.steps = [Moved()]

        async def aforward(self):
            await self.steps[0].acall({"all": self.steps})

    alone = await recorded(tmp_path / "alone", Root())
    usual = await recorded(tmp_path / "usual", Root(), beside=[mf.ForwardHooks()])
    assert facts(alone) == facts(usual)
    assert alone.entries[-1].path == "steps.1.child"


@pytest.mark.parametrize("last", [echo, fail(KeyError)], ids=["ok", "error"])
async def test_a_block_left_open_is_no_parent_of_later_calls(tmp_path, last):
    def tokens():
        with mf.traced("tokens"):
            yield

    async def leaves_one_open():
        left.append(generator := tokens())
        next(generator)
        with suppress(KeyError):
            await nn.Lambda(last).acall()
        await nn.Lambda(last).acall()

    async def request():
        with suppress(KeyError):
            await nn.Lambda(leaves_one_open).acall()
        await nn.Lambda(abs).acall(1)
        await leaves_one_open()

    recorder, left = FlightRecorder(tmp_path, sample=1), []
    with mf.ExecutionContext(hooks=[recorder]):
        for _ in range(3):
            with suppress(KeyError):
                await nn.Lambda(request).acall()
    recorder.close()
    tapes = list(find_tapes(tmp_path))
    assert len({tape.metadata["trace_id"] for tape in tapes}) == len(tapes) == 3
    assert all(tape.find("abs")[0].parent_id == tape.entries[0].id for tape in tapes)
    for generator in left:
        contextvars.Context().run(generator.close)


async def test_an_event_names_its_call(tmp_path):
    with mf.ExecutionContext(hooks=[recorder := FlightRecorder(tmp_path, sample=1)]):
        async with mf.astream(nn.Sequential(nn.Parallel({"talk": mf.aemit})), "hi") as stream:
            [event] = [event async for event in stream]
    recorder.close()
    [tape] = find_tapes(tmp_path)
    assert (event.path, event.call_id) == ("0.talk", tape.find("0.talk")[0].id)


async def test_work_that_outlives_its_request_is_cut_off_and_gets_its_own_tape(tmp_path):
    async def background():
        started.set()
        await ended.wait()
        with suppress(KeyError):
            await nn.Lambda(fail(KeyError)).acall()

    async def request():
        tasks.start_soon(nn.Lambda(background).acall)
        await started.wait()

    recorder, started, ended = FlightRecorder(tmp_path, sample=1), anyio.Event(), anyio.Event()
    with mf.ExecutionContext(hooks=[recorder]):
        async with anyio.create_task_group() as tasks:
            await nn.Lambda(request).acall()
            ended.set()
    recorder.close()
    assert [rows(tape) for tape in find_tapes(tmp_path)] == [
        [("", "request", "ok"), ("background", "background", "cancelled")],
        [("", "fails", "error")],
    ]


async def test_work_that_fails_after_its_request_was_dropped_gets_a_tape(tmp_path):
    async def background():
        await ended.wait()
        with suppress(KeyError):
            await nn.Lambda(fail(KeyError)).acall()

    async def request():
        tasks.start_soon(background)

    recorder, ended = FlightRecorder(tmp_path, sample=0), anyio.Event()
    with mf.ExecutionContext(hooks=[recorder], metadata={"request": 7}):
        async with anyio.create_task_group() as tasks:
            await nn.Lambda(request).acall()
            ended.set()
    recorder.close()
    [tape] = find_tapes(tmp_path, request=7)
    assert rows(tape) == [("", "fails", "error")]


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("last", [echo, fail(KeyError)], ids=["ok", "error"])
@pytest.mark.parametrize("returned", [False, True])
async def test_a_request_leaves_none_of_its_values_behind(tmp_path, last, returned):
    both = nn.Parallel(echo, nn.Retry(last, 1), return_exceptions=returned)
    value = {1}
    with mf.ExecutionContext(hooks=[FlightRecorder(tmp_path, sample=0)]), suppress(KeyError):
        await nn.Sequential(both, len).acall(value)
    await anyio.wait_all_tasks_blocked()
    value = weakref.ref(value)
    assert value() is None


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize("inner", [False, True])
async def test_a_copy_of_a_failed_calls_context_keeps_none_of_its_values(tmp_path, inner):
    async def fails(value):
        copies.append(contextvars.copy_context())
        raise KeyError

    value, copies = {1}, []
    with mf.ExecutionContext(hooks=[FlightRecorder(tmp_path, sample=0)]), suppress(KeyError):
        await (nn.Sequential(fails) if inner else nn.Lambda(fails)).acall(value)
    value = weakref.ref(value)
    assert value() is None


async def test_a_long_call_does_not_keep_the_values_of_all_its_steps(tmp_path):
    async def long():
        step = nn.Lambda(lambda: {1}, blocking=False)
        outputs = [weakref.ref(await step.acall()) for _ in range(1000)]
        return sum(output() is not None for output in outputs)

    with mf.ExecutionContext(hooks=[FlightRecorder(tmp_path, sample=0)]):
        assert await nn.Lambda(long).acall() == 0


async def test_attributes_and_specs_are_stored_as_they_were_when_the_call_ended(tmp_path):
    async def search():
        hits = ["a", "b"]
        mf.annotate(hits=hits)
        return hits

    async def consume(hits):
        hits.clear()
        raise ValueError("no")

    stored = await recorded(tmp_path, nn.Sequential(search, consume), sample=0)
    [found], [consumed] = stored.find("0"), stored.find("1")
    assert found.attributes == {"hits": ["a", "b"]}
    assert found.outputs[0].shape == consumed.inputs[0].shape == (2,)


async def test_a_method_that_is_replaced_on_the_recorder_itself_sees_every_call(tmp_path):
    recorder = FlightRecorder(tmp_path)
    with (
        mock.patch.object(recorder, "on_forward_end", wraps=recorder.on_forward_end) as ended,
        mf.ExecutionContext(hooks=[recorder]),
    ):
        await nn.Sequential(echo, echo).acall()
    recorder.close()
    assert ended.call_count == 3


async def test_a_request_leaves_nothing_in_its_callers_context(tmp_path):
    async def request():
        with mf.ExecutionContext(hooks=[FlightRecorder(tmp_path, sample=0)]):
            await nn.Lambda(echo).acall()
        return len(contextvars.copy_context())

    assert await request() == await request()
