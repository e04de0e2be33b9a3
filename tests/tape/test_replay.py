"""`replay` and `resume`."""

import contextlib
import dataclasses
import functools
import itertools
import random
import time
import typing

import anyio
import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import (
    DeadlineError,
    EventLoopError,
    OverloadedError,
    ReplayMismatch,
    TapeError,
    UsageError,
)
from msgflux.http import HTTP, StatusError
from tests.support.flows import Fault, Forest, outcome_of
from tests.support.steps import Flaky, Hang
from tests.support.values import Box, Colour, Order, Point

pytestmark = pytest.mark.anyio


class Outside(nn.Module):
    """Gives something new on each call, after failing as often as it is told to."""

    external = True

    def __init__(self, failures=0):
        self.calls, self.failures = [], failures

    def forward(self, x, **options):
        self.calls.append(x)
        if len(self.calls) <= self.failures:
            raise ConnectionError(f"attempt {len(self.calls)}")
        return f"{x}#{len(self.calls)}"


class App(nn.Module):
    """Runs an async function of itself."""

    def __init__(self, body, **members):
        self.body = body
        vars(self).update(members)

    async def aforward(self, *args):
        return await self.body(self, *args)


@pytest.fixture
def record(tmp_path):
    """Gives the tape after a trip through a file, and the output or the error."""

    async def record(module, *args, **options):
        with mf.Tape(values=True, **options) as tape:
            try:
                outcome = await module.acall(*args)
            except Exception as error:
                outcome = error
        tape.save(tmp_path / "run.jsonl")
        return mf.Tape.load(tmp_path / "run.jsonl"), outcome

    return record


@pytest.mark.parametrize("seeds", [range(start, start + 30) for start in (0, 30, 60)], ids=str)
async def test_random_trees_replay_to_the_same_outcome_with_no_external_call(seeds, record):
    decided = set()
    for seed in seeds:
        tape, outcome = await record(Forest(seed, erratic=True).tree().module, 0)
        expected = outcome_of(outcome) if isinstance(outcome, Exception) else outcome
        decided.update(key for entry in tape.entries for key in entry.attributes)
        twin = Forest(seed, erratic=True)
        module = twin.tree().module
        for _ in range(2):
            try:
                found = await tape.areplay(module)
            except (Fault, DeadlineError, OverloadedError) as error:
                found = outcome_of(error)
            assert (found, twin.effects) == (expected, []), seed
    assert decided >= {"flow.item", "flow.winner", "flow.expired", "flow.failed", "flow.batch_size"}


def test_todays_code_runs_but_an_external_calls_hooks_and_children_do_not():
    inner, seen = Outside(), []
    outer = nn.Lambda(lambda x: inner(x), external=True)
    outer.register_forward_hook(lambda *args: seen.append(1) or args[-1] + "!")
    with (
        mf.ExecutionContext(metadata={"id": 1}),
        mf.Tape(values=True) as tape,
        mf.traced("request"),
    ):
        assert nn.Sequential(outer, str.upper)("a") == "A#1!"
    with mf.Tape() as again:
        assert tape.replay(nn.Sequential(outer, len)) == 4
    assert (inner.calls, seen, len(again.entries), again.metadata) == (["a"], [1], 3, {"id": 1})


async def test_http_responses_and_errors_replay(record, server):
    server.handler = lambda e: e.reply(
        {"n": 1}, 503 if e.path == "/down" else 200, {"Retry-After": "9"}
    )

    async def body(self):
        first = (await self.api.acall("GET", "/up", params={"api_key": "hunter2"})).json()
        await self.api.acall("POST", "/down", json=first)

    async with HTTP(server.url) as api:
        tape, error = await record(App(body, api=api))
        with pytest.raises(StatusError) as raised:
            await tape.areplay(App(body, api=api))
    assert (str(raised.value), raised.value.retry_after, len(server.requests)) == (str(error), 9, 2)


async def test_events_replay_in_order_and_commit_as_they_did():
    async def speak(x):
        await mf.aemit("a", type="delta")
        await nn.Lambda(lambda: mf.emit({"step": (1,)})).acall()
        await mf.aemit("b", type="delta")
        raise ConnectionError

    async def listen(call, *args):
        events = []
        async with mf.astream(call, *args) as stream:
            with contextlib.suppress(ConnectionError):
                async for event in stream:
                    events.append(event[:2])
        with pytest.raises(ConnectionError):
            _ = stream.result
        return events

    flow = nn.Fallback(nn.Retry(nn.Lambda(speak, external=True)), Outside())
    with mf.Tape(values=True) as tape:
        live = await listen(flow, 0)
    assert len(live) == 3
    assert await listen(tape.areplay, flow) == await listen(tape.replay, flow) == live
    with pytest.raises(ConnectionError):
        await tape.areplay(flow)


async def test_a_mismatch_names_the_path_and_the_difference_even_if_caught(record):
    def pipeline(prepare):
        return nn.Sequential(prepare, nn.Fallback(nn.Retry(Outside(), backoff=60), str))

    tape, _ = await record(pipeline(lambda x: {"q": [x, 1]}), "a")
    with pytest.raises(mf.ReplayMismatch, match=r"x\['q'\]\[1\]: recorded 1, actual 2") as raised:
        await tape.areplay(pipeline(lambda x: {"q": [x, 2]}))
    assert raised.value.path == "1.0"


async def test_a_call_that_was_never_made_mismatches(record):
    async def body(self, times):
        return [await self.outside.acall(0) for _ in range(self.times)]

    tape, _ = await record(App(body, outside=Outside(), times=1), 0)
    with pytest.raises(mf.ReplayMismatch, match="no more calls there"):
        await tape.areplay(App(body, outside=Outside(), times=2))


async def test_equal_calls_in_a_users_task_group_are_answered_in_arrival_order(record):
    async def body(self, items):
        results = []

        async def one(x):
            results.append(await self.step.acall(x))

        async with anyio.create_task_group() as tasks:
            for x in items:
                tasks.start_soon(one, x)
        return sorted(results)

    tape, outcome = await record(App(body, step=nn.Sequential(Outside())), list("abab"))
    assert await tape.areplay(App(body, step=nn.Sequential(Outside()))) == outcome


@pytest.mark.parametrize("order", list(itertools.permutations(range(3), 2)))
async def test_adding_or_removing_wrappers_breaks_no_tape(order, record):
    wraps = [
        lambda s: s,
        lambda s: nn.Retry(nn.Timeout(s, 60)),
        lambda s: nn.Limit(nn.Retry(nn.Retry(s)), 1),
    ]
    before, after = (wraps[index] for index in order)
    tape, outcome = await record(before(nn.Map(before(Outside()))), "aaa")
    assert await tape.areplay(after(nn.Map(after(Outside())))) == outcome


async def test_a_replay_waits_for_no_backoff_limit_or_deadline(record):
    def pipeline(pause, seconds):
        slow = nn.Timeout(lambda x: time.sleep(0.01) or x, seconds)
        return nn.Retry(nn.Limit(Outside(2), per_second=1 / pause), backoff=pause) >> slow

    tape, outcome = await record(pipeline(0.001, 60), "a")
    assert await tape.areplay(pipeline(600, 1e-9)) == outcome == "a#3"


async def test_retry_stops_when_the_recorded_attempts_run_out(record):
    tape, _ = await record(nn.Retry(Outside(9), 2, backoff=0), "a")
    with pytest.raises(ConnectionError, match="attempt 2"):
        await tape.areplay(nn.Retry(Outside(), 5))


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_cancelled_call_waits_to_be_cancelled_and_then_mismatches(record):
    async def body(self):
        with anyio.move_on_after(self.patience):
            await self.slow.acall()
        return "gave up"

    tape, _ = await record(App(body, slow=Hang(), patience=0.005))
    slow = Hang()
    assert await tape.areplay(App(body, slow=slow, patience=0.005)) == "gave up"
    with pytest.raises(mf.ReplayMismatch, match="'slow' was cancelled"):
        await tape.areplay(App(body, slow=slow, patience=60))
    assert not slow.started


async def test_one_entry_replays_on_its_submodule(record):
    async def inner(self, x):
        return await self.shared.acall(await self.own.acall(x))

    def pipeline():
        shared = Outside()
        return nn.Sequential(
            shared, list, nn.Map(nn.Retry(App(inner, own=Outside(), shared=shared)), 1)
        )

    tape, outcome = await record(pipeline(), "a")
    today = pipeline()
    for entry in [e for e in tape.find("2.step") if e.args == ("#",)]:
        for module in (today, today[2].step, today[2].step.step):
            assert await tape.areplay(module, entry=entry) == outcome[1] == "##2#3"
    assert today[0].calls == []


async def test_more_paths_can_be_marked_external(record):
    tape, outcome = await record(nn.Parallel({"dice": nn.Retry(random.random)}))
    today = nn.Parallel({"dice": nn.Retry(random.random)})
    assert await tape.areplay(today, external=["di*"]) == outcome != await tape.areplay(today)


@dataclasses.dataclass
class Unannounced:
    n: int


async def test_typed_values_come_from_annotations_or_from_types(record):
    def price(box: "Box | None") -> list[Order]:
        return [Order(Total=2, boxes=[box])]

    step = nn.Lambda(price, external=True)
    tape, outcome = await record(nn.Sequential(step), Box(Point(1, 2)))
    assert await tape.areplay(nn.Sequential(step)) == outcome

    step = nn.Lambda(lambda: Unannounced(1), external=True)
    tape, outcome = await record(step)
    with pytest.raises(TapeError, match=r"types=\[Unannounced\]"):
        await tape.areplay(step)
    assert await tape.areplay(step, types=[Unannounced]) == outcome


def annotated(hint):
    def step(_=None):
        return Unannounced(1)

    step.__annotations__ = {"_": "ForTypeCheckersOnly", "return": hint}
    return step


class Maker:
    def __call__(self) -> Unannounced:
        return Unannounced(1)


@pytest.mark.parametrize(
    "function",
    [
        annotated("Unannounced"),
        annotated(typing.Callable[[Unannounced], None]),
        functools.partial(annotated(dict[str, Unannounced]), 0),
        Maker(),
    ],
    ids=["text", "callable", "partial", "instance"],
)
async def test_a_class_is_found_in_any_annotation_that_can_be_resolved(record, function):
    step = nn.Lambda(function, external=True)
    tape, _ = await record(step)
    assert await tape.areplay(step) == Unannounced(1)


@pytest.mark.parametrize(
    ("held", "value"),
    [
        (Unannounced, Unannounced(1)),
        (list[Unannounced], Unannounced(1)),
        (typing.Literal[Colour.RED], Colour.RED),
    ],
)
async def test_a_class_is_found_among_a_modules_attributes(record, held, value):
    step = nn.Lambda(lambda: value, external=True)
    tape, _ = await record(step)
    step.output_type = held
    assert await tape.areplay(step) == value


async def test_an_error_replays_though_it_holds_a_value_of_an_unknown_class(record):
    def fail():
        raise KeyError("gone", Unannounced(1))

    step = nn.Lambda(fail, external=True)
    tape, _ = await record(step)
    with pytest.raises(KeyError) as caught:
        await tape.areplay(step)
    assert (caught.value.args[0], caught.value.args[1].fields) == ("gone", {"n": 1})


async def test_an_exception_as_an_input_is_compared_by_class_and_message(record):
    async def body(self):
        return await self.report.acall(self.error)

    tape, outcome = await record(App(body, report=Outside(), error=KeyError("a")))
    assert await tape.areplay(App(body, report=Outside(), error=KeyError("a"))) == outcome
    for other in (KeyError("b"), IndexError("'a'")):
        with pytest.raises(ReplayMismatch, match="other inputs"):
            await tape.areplay(App(body, report=Outside(), error=other))


async def test_another_number_of_arguments_mismatches(record):
    async def body(self):
        return await self.outside.acall(*self.args)

    outside = nn.Lambda(lambda *args: args, external=True)
    tape, _ = await record(App(body, outside=outside, args=[1]))
    with pytest.raises(ReplayMismatch, match="other inputs than the tape has: args"):
        await tape.areplay(App(body, outside=outside, args=[1, 2]))


async def test_the_text_between_redacted_parts_is_compared(record):
    async def body(self):
        return await self.outside.acall(self.text)

    policy = mf.Redactor(patterns=[r"\d{4}"])
    outside = nn.Lambda(len, external=True)
    tape, _ = await record(App(body, outside=outside, text="from 1234 to 5678"), redact=policy)
    assert await tape.areplay(App(body, outside=outside, text="from 1 to 2")) == 17
    with pytest.raises(ReplayMismatch, match="other inputs"):
        await tape.areplay(App(body, outside=outside, text="from 1234 and 5678"))


async def test_inputs_are_compared_after_redaction(record):
    async def body(self, text):
        return await self.outside.acall(0, note=f"{text} card {self.card}.", password=self.card)

    policy = mf.Redactor(patterns=[r"\d{4}"])
    tape, outcome = await record(App(body, outside=Outside(), card="1234"), "my", redact=policy)
    assert await tape.areplay(App(body, outside=Outside(), card="9999")) == outcome

    tape, outcome = await record(App(body, outside=Outside(), card="1234"), "5678", redact=policy)
    with pytest.raises(TapeError, match="allow_redacted=True"):
        await tape.areplay(App(body, outside=Outside(), card="1234"))
    assert (
        await tape.areplay(App(body, outside=Outside(), card="1"), allow_redacted=True) == outcome
    )


async def test_unusable_tapes_are_refused_with_the_cause_and_the_fix(record):
    pipeline = nn.Sequential(Outside())
    with mf.Tape() as bare, mf.Tape(values=True) as two:
        pipeline("a"), pipeline("b")
    whole, _ = await record(pipeline, "a")
    unstorable = nn.Fallback(nn.Lambda(lambda: object(), external=True), int)
    for tape, module, message in [
        (bare, pipeline, "values=True"),
        (two, pipeline, "2 outermost.*entry="),
        ((await record(pipeline, "a", max_entries=1))[0], pipeline, "dropped 1.*max_entries"),
        ((await record(pipeline, object()))[0], pipeline, "object in it was not recorded"),
        ((await record(unstorable))[0], unstorable, "object in it was not recorded"),
        (whole, Outside(), "another pipeline.*Sequential.*Outside"),
        (whole, nn.Sequential(Flaky()), "another pipeline.*other submodules"),
    ]:
        with pytest.raises(TapeError, match=message):
            await tape.areplay(module)
    with pytest.raises(UsageError, match="this tape's entries"):
        await whole.areplay(pipeline, entry=two.entries[0])
    with mf.Tape(values=True) as blocked, mf.traced("block"):
        pipeline("a")
    with pytest.raises(TapeError, match="block is a traced block"):
        await blocked.areplay(pipeline, entry=blocked.entries[0])
    with pytest.raises(UsageError, match="instance"):
        await whole.areplay(nn.Sequential)
    with pytest.raises(UsageError, match="lists"):
        await whole.areplay(pipeline, external="0")


async def test_gradients_equal_those_of_the_live_run_bit_for_bit(tmp_path):
    rng = np.random.default_rng(0)

    async def features(n):
        await anyio.sleep((12 - n) / 2000)  # so that live calls finish in another order
        return rng.standard_normal((3, 8)).astype(np.float32).T

    layer = nn.Linear(3, 1)
    model = nn.Map(nn.Lambda(features, external=True) >> layer >> np.tanh) >> sum >> np.sum
    with mf.Tape(grad=True, values=True) as tape:
        live = tape.gradient(await model.acall(range(12)), model.parameters())
    tape.save(tmp_path / "run.jsonl")
    with mf.Tape(grad=True) as again:
        loss = await mf.Tape.load(tmp_path / "run.jsonl").areplay(model)
    replayed = again.gradient(loss, model.parameters())
    assert [g.value().tobytes() for g in replayed] == [g.value().tobytes() for g in live]


async def test_a_batch_runs_its_step_on_the_one_item(record):
    layer = nn.Linear(1, 1)
    model = nn.Sequential(nn.Batch(layer))
    tape, outcome = await record(model, [2.0])
    layer.weight.assign(np.nextafter(layer.weight.value(), np.float32(9)))
    assert (await tape.areplay(model)).tolist() == outcome.tolist()
    layer.weight.assign([[100]])
    assert (await tape.areplay(model)).tolist() == layer([2.0]).tolist()
    with mf.Tape(grad=True):
        (await tape.areplay(model)).backward()
    assert layer.weight.grad == 2


async def test_a_batch_that_holds_an_external_step_is_answered(record):
    step = Outside()
    model = nn.Sequential(nn.Batch(nn.Sequential(step, lambda text: [text])))
    tape, outcome = await record(model, "a")
    assert (await tape.areplay(model), len(step.calls)) == (outcome, 1)
    model.register_forward_pre_hook(lambda *_: (("b",), {}))
    with pytest.raises(mf.ReplayMismatch, match="other inputs"):
        await tape.areplay(model)


@pytest.mark.parametrize("sync", [False, True])
async def test_resume_repeats_nothing_that_succeeded(sync, record):
    steps = [Outside(failures=1), Outside(), Outside(failures=1), Outside()]
    pipeline = nn.Sequential(nn.Retry(steps[0], backoff=0), *steps[1:])
    tape, error = await record(pipeline, "a")
    assert isinstance(error, ConnectionError)
    assert (tape.resume(pipeline) if sync else await tape.aresume(pipeline)) == "a#2#1#2#1"
    assert [len(step.calls) for step in steps] == [2, 1, 2, 1]


async def test_resume_keeps_a_recovered_fallback_and_finishes_a_fan_out(record):
    async def charge(x):
        charged.append(x)
        if x == 2 and charged.count(2) == 1:
            raise ConnectionError
        return x

    charged, primary = [], Outside(failures=1)
    pipeline = nn.Fallback(primary, lambda _: [0, 1, 2, 3]) >> nn.Map(
        nn.Lambda(charge, external=True), 1
    )
    tape, _ = await record(pipeline, "a")
    assert await tape.aresume(pipeline) == [0, 1, 2, 3]
    assert (charged, len(primary.calls)) == ([0, 1, 2, 2, 3], 1)


async def test_a_secret_in_a_blocks_name_does_not_stop_a_replay(record):
    outside = Outside()

    async def body(self):
        with mf.traced("GET /x?api_key=hunter2"):
            return await outside.acall(0)

    tape, outcome = await record(App(body))
    assert await tape.areplay(App(body)) == outcome
    with mf.Tape(values=True) as live:
        outcome = await App(body).acall()
    assert await live.areplay(App(body)) == outcome
    assert "hunter2" not in live._repr_html_()


async def test_a_request_whose_submodule_was_swapped_under_it_replays(record):
    async def route(self, x):
        live.router = App(route, api=nn.Retry(Outside()))
        return await self.api.acall(x)

    async def body(self, x):
        return await self.router.acall(x)

    live = App(body, router=App(route, api=nn.Retry(Outside())))
    tape, outcome = await record(live, "a")
    assert tape.entries[-1].path == "router.Outside"
    assert await tape.areplay(App(body, router=App(route, api=nn.Retry(Outside())))) == outcome


def named(name, failures=0):
    step = Outside(failures)
    step.name = name
    return step


@pytest.mark.parametrize("wrap", [lambda step: step, nn.Retry])
async def test_a_step_is_not_answered_for_the_one_that_stood_in_its_position(record, wrap):
    tape, _ = await record(nn.Sequential(named("look"), wrap(named("charge"))), "x")
    refund = named("refund")
    for run in (tape.areplay, tape.aresume):
        with pytest.raises(ReplayMismatch, match="the tape has charge there"):
            await run(nn.Sequential(named("look"), wrap(refund)))
    assert refund.calls == []


async def test_resume_does_not_repeat_a_step_that_has_moved(record):
    tape, _ = await record(nn.Sequential(named("look"), named("charge"), named("ship", 1)), "x")
    charge = named("charge")
    with pytest.raises(ReplayMismatch, match="already succeeded with these inputs at '1'"):
        await tape.aresume(nn.Sequential(named("look"), str.strip, charge, named("ship")))
    assert charge.calls == []


async def test_resume_makes_an_equal_call_that_had_failed_in_another_branch(record):
    async def body(self, x):
        return [await self.first.acall(x), await self.second.acall(x)]

    tape, _ = await record(App(body, first=Outside(), second=Outside(1)), "x")
    app = App(body, first=Outside(), second=Outside())
    assert await tape.aresume(app) == ["x#1", "x#1"]
    assert (app.first.calls, app.second.calls) == ([], ["x"])


async def test_a_module_at_two_places_has_not_moved(record):
    async def body(self, x):
        with contextlib.suppress(ConnectionError):
            await self.steps[0].acall(x)
        await self.steps[1].acall(x)
        return await self.ship.acall(x)

    def app(step, ship):
        return App(body, steps=nn.ModuleList([step, step]), ship=ship)

    tape, _ = await record(app(Outside(1), Outside(1)), "x")
    ship = Outside()
    assert await tape.aresume(app(Outside(), ship)) == "x#1"
    assert ship.calls == ["x"]


async def test_resume_does_not_send_out_a_redacted_value(record):
    login = nn.Lambda(lambda user: {"access_token": "abc"}, external=True)
    tape, _ = await record(login >> Outside(1), "x")
    ship = Outside()
    with pytest.raises(TapeError, match="would really be called with"):
        await tape.aresume(login >> ship)
    assert ship.calls == []
    await tape.aresume(login >> ship, allow_redacted=True)
    assert ship.calls == [{"access_token": "[redacted]"}]


async def test_resume_does_not_repeat_a_call_of_a_module_outside_the_tree(record):
    async def body(self, x):
        return await tell.acall(await ship.acall(await charge.acall(x)))

    charge, ship, tell = named("charge"), named("ship", 1), named("tell")
    tape, _ = await record(App(body), "x")
    assert await tape.aresume(App(body)) == "x#1#2#1"
    assert charge.calls == ["x"]


@pytest.mark.parametrize("method", ["replay", "resume"])
async def test_on_a_running_loop_the_async_form_is_named(method, record):
    pipeline = nn.Timeout(Outside(), 60)
    tape, output = await record(pipeline, "x")
    with pytest.raises(EventLoopError, match=f"await tape.a{method}"):
        getattr(tape, method)(pipeline)
    assert await getattr(tape, f"a{method}")(pipeline) == output


def test_a_shared_module_is_marked_external_by_its_recorded_path():
    ran = []
    shared = nn.Lambda(lambda x: ran.append(x) or x)
    both = nn.Parallel({"a": nn.Sequential(shared), "b": nn.Sequential(abs, shared)})
    with mf.Tape(values=True) as tape:
        both(-1)
    assert len(tape.find("a.0")) == len(ran) == 2
    assert tape.replay(both.branches["b"], entry=tape.find("b")[0], external=["a.0"]) == 1
    assert len(ran) == 2
