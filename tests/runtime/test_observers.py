import contextvars
import gc
import threading

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import UsageError
from tests.support import Witness


def test_a_call_describes_itself():
    chain, witness = nn.Sequential(abs), Witness()
    with mf.ExecutionContext(hooks=[witness], metadata={"request_id": "r1"}):
        chain(-2)
    outer, inner = witness.begun
    assert witness.ended == [inner, outer]
    assert (inner.parent, inner.module, inner.path, inner.name) == (outer, chain[0], "0", "abs")
    assert (inner.args, inner.output, inner.error, inner.status) == ((-2,), 2, None, "ok")
    assert inner.metadata == {"request_id": "r1"}
    assert inner.trace_id == outer.trace_id
    assert outer.start_ns <= inner.start_ns
    assert inner.start_ns + inner.duration_ns <= outer.start_ns + outer.duration_ns


def test_contexts_nest_and_add_up():
    outer, inner, step = Witness(), Witness(), nn.Lambda(abs)
    with mf.ExecutionContext(hooks=[outer], metadata={"a": 1, "b": 1}):
        with mf.ExecutionContext(hooks=[inner, outer], metadata={"b": 2}):
            step(1)
        step(2)
    step(3)
    assert [call.metadata for call in outer.ended] == [{"a": 1, "b": 2}, {"a": 1, "b": 1}]
    assert [call.args for call in inner.ended] == [(1,)]


@pytest.mark.anyio
async def test_one_context_serves_many_tasks_at_once():
    witness, step = Witness(), nn.Lambda(anyio.lowlevel.checkpoint)
    context = mf.ExecutionContext(hooks=[witness])

    async def request():
        with context:
            await step.acall()
        await step.acall()

    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(request)
    assert len(witness.ended) == 5


def test_a_global_observer_sees_every_thread_until_removed():
    witness, step = Witness(), nn.Lambda(abs)
    with mf.register_global_hooks(witness):
        thread = threading.Thread(target=step, args=(1,))
        thread.start()
        thread.join()
        with mf.ExecutionContext(hooks=[witness]):
            step(2)
    step(3)
    assert [call.args for call in witness.ended] == [(1,), (2,)]


def test_an_observer_removed_in_mid_call_still_gets_the_end():
    witness = Witness()
    handle = mf.register_global_hooks(witness)
    nn.Lambda(handle.remove)()
    assert len(witness.ended) == 1


def test_an_observers_failure_never_reaches_the_caller(caplog):
    class Broken(mf.ForwardHooks):
        def on_forward_begin(self, call):
            raise RuntimeError("begin")

        def on_forward_end(self, call):
            raise RuntimeError("end")

    witness = Witness()
    with mf.ExecutionContext(hooks=[Broken(), witness, Broken()]):
        with pytest.raises(ValueError, match="invalid literal"):
            nn.Lambda(int)("x")
        assert nn.Lambda(int)("1") == 1
    assert [call.status for call in witness.ended] == ["error", "ok"]
    assert len(caplog.records) == 8


@pytest.mark.anyio
async def test_begin_and_end_run_in_the_calls_own_context():
    variable, seen = contextvars.ContextVar("variable", default="outside"), []

    class Setter(mf.ForwardHooks):
        def on_forward_begin(self, call):
            self.token = variable.set("inside")

        def on_forward_end(self, call):
            variable.reset(self.token)

    with mf.ExecutionContext(hooks=[Setter()]):
        seen.append(await nn.Lambda(variable.get).acall())
    assert [*seen, variable.get()] == ["inside", "outside"]


def test_traced_blocks_are_calls():
    def parse(text):
        with mf.traced("words", text, name="x") as call:
            mf.annotate(cache="hit")
            call.output = text.split()
        return call.output

    witness, chain = Witness(), nn.Sequential(parse)
    assert chain("a b") == ["a", "b"]
    with mf.ExecutionContext(hooks=[witness]):
        chain("a b")
        with pytest.raises(KeyError), mf.traced("fails"):
            raise KeyError
    block = witness.ended[0]
    assert (block.path, block.module, block.kwargs) == ("0.words", None, {"name": "x"})
    assert (block.output, block.attributes) == (["a", "b"], {"cache": "hit"})
    assert witness.ended[-1].status == "error"


def test_an_unwatched_call_allocates_no_record():
    def records():
        mf.annotate(ignored=True)
        return sum(issubclass(type(thing), mf.Call) for thing in gc.get_objects())

    step = nn.Lambda(records)
    gc.collect()
    before = records()
    with mf.ExecutionContext(metadata={"a": 1}):
        assert step() == before
    with mf.Tape():
        assert step() == before + 1
    assert step() == before


def test_wrong_observers_are_refused():
    with pytest.raises(UsageError, match="the class Witness"):
        mf.register_global_hooks(Witness)
    with pytest.raises(UsageError, match=r"hooks=\[observer\]"):
        mf.ExecutionContext(hooks=Witness())
    with pytest.raises(UsageError, match="name first"):
        mf.traced(abs)
    with pytest.raises(UsageError, match="plain def"):

        class Waiting(mf.ForwardHooks):
            async def on_forward_end(self, call): ...
