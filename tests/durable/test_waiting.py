"""Questions, approvals and timers: in flow modules, agents, and users' own tasks and threads."""

import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from pydantic import BaseModel

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent
from msgflux.durable import Approve, Ask, Runs, Sleep
from msgflux.errors import RunError, ToolDenied, UsageError
from msgflux.observe import LoggingHooks
from msgflux.testing import ScriptedModel
from tests.durable.parts import Outside, Steps, working
from tests.support import until

pytestmark = pytest.mark.anyio

call = ScriptedModel.tool_call


class Address(BaseModel):
    city: str


async def reply_to_all(runs, run, value=True):
    for question in run.questions:
        run = await runs.areply(run.id, question.id, value)
    return run


async def test_a_reply_is_checked_and_the_first_one_wins(database):
    runs = Runs(Steps(Ask(Address)), database)
    run = await runs.astart("a", {"order": 7})
    [question] = run.questions
    assert (run.status, question.path, question.data) == ("waiting", "steps.0", {"order": 7})
    assert (await runs.astart("a", {"order": 7})).questions == (question,)
    with pytest.raises(RunError, match="city: Field required"):
        await runs.areply("a", question.id, {})
    for same in {"city": "Brest"}, Address(city="Brest"):
        assert (await runs.areply("a", question.id, same)).result == Address(city="Brest")
    with pytest.raises(RunError, match="another reply"):
        await runs.areply("a", question.id, {"city": "Vigo"})


async def test_approve_asks_only_when_told_and_takes_only_a_bool(database):
    pay = Outside()
    runs = Runs(Steps(Approve(pay, when=lambda x: x > 100)), database)
    assert (await runs.astart("small", 1)).result == 2
    yes, no = [await runs.astart(id, 200) for id in ("yes", "no")]
    assert yes.questions[0].data == {"args": [200], "kwargs": {}}
    with pytest.raises(RunError, match="valid boolean"):
        await reply_to_all(runs, yes, "false")
    assert (await reply_to_all(runs, yes)).result == 201
    with pytest.raises(ToolDenied):
        await reply_to_all(runs, no, False)
    with pytest.raises(ToolDenied):
        await runs.aresume("no")
    assert pay.made == [1, 200]


async def test_an_approval_holds_only_for_the_values_that_were_approved(database):
    pay = Outside()
    run = await Runs(Steps(lambda x: x, Approve(pay)), database).astart("a", 200)
    with pytest.raises(mf.ReplayMismatch, match=r"other inputs.*200.*2000"):
        await reply_to_all(Runs(Steps(lambda x: 10 * x, Approve(pay)), database), run)
    assert pay.made == []
    assert (await Runs(Steps(lambda x: x, Approve(pay)), database).aresume("a")).result == 201


async def test_waiting_passes_flow_modules_handlers_and_cleanups_and_holds_nothing(
    database, caplog
):
    class Careful(nn.Module):
        def __init__(self):
            self.other, self.release, self.caught = Outside(), Outside(), []
            self.ask = nn.Fallback(nn.Retry(nn.Timeout(Ask(), 0.5)), self.other)

        async def aforward(self, x):
            held.append(weakref.ref(local := Outside()))
            try:
                return await self.ask.acall(x), local.made
            except Exception as error:
                self.caught.append(error)
            finally:
                await self.release.acall(x)

    held, module, slow = [], Careful(), Outside(held=True)
    runs = Runs(Steps(nn.Parallel(module, slow)), database)
    caplog.set_level("DEBUG", "msgflux")
    threading.Timer(1, slow.go.set).start()
    with mf.ExecutionContext(hooks=[LoggingHooks()]):
        run = await runs.astart("a", 1)
    assert (run.status, module.caught, module.other.made, module.release.made) == (
        "waiting",
        [],
        [],
        [],
    )
    assert [one.status for one in run.tape.entries if one.name != "Outside"] == ["waiting"] * 7
    assert [one.status for one in caplog.records if one.status != "ok"] == ["waiting"] * 8
    await until(lambda: gc.collect() >= 0 and held[0]() is None)
    assert list((await reply_to_all(runs, run, "yes")).result) == [("yes", []), 2]
    assert (module.release.made, slow.made) == ([1], [1])


@pytest.mark.parametrize(
    "wrap",
    [lambda step: nn.Map(step, limit=2), lambda step: nn.Map(nn.Limit(step, 1))],
    ids=["map", "limit"],
)
async def test_a_waiting_item_frees_its_place(database, wrap):
    pay = Outside()
    runs = Runs(Steps(wrap(Approve(pay))), database)
    run = await runs.astart("a", [1, 2, 3, 3, 5])
    assert [one.data["args"] for one in run.questions] == [[1], [2], [3], [3], [5]]
    for left, question in enumerate(run.questions[::-1], 1):
        run = await runs.areply("a", question.id, True)
        assert len(run.questions) == 5 - left
    assert (run.result, pay.made) == ([2, 3, 4, 4, 6], [5, 3, 3, 2, 1])


class Own(nn.Module):
    """Asks beside a slow effect and another after it, by the user's own means."""

    def __init__(self, way):
        self.way, self.ask, self.pay, self.release = way, Ask(), Outside(held=True), Outside()

    async def aforward(self, x):
        async def pay_twice():
            return await self.pay.acall(await self.pay.acall(x))

        try:
            if self.way == "gather":
                return await asyncio.gather(self.ask.acall(x), pay_twice())
            if self.way == "group":
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(one) for one in (self.ask.acall(x), pay_twice())]
                return [task.result() for task in tasks]
            return await asyncio.to_thread(self.in_threads, x)
        finally:
            await self.release.acall(x)

    def in_threads(self, x):
        with ThreadPoolExecutor(thread_name_prefix="own") as pool:
            jobs = [pool.submit(self.ask, x), pool.submit(lambda: self.pay(self.pay(x)))]
            return [job.result() for job in jobs]


@pytest.mark.parametrize("way", ["gather", "group", "threads"])
def test_waiting_is_safe_in_users_own_tasks_and_threads(database, way):
    module = Own(way)
    runs = Runs(module, database)
    threading.Timer(0.2, module.pay.go.set).start()
    run = runs.start("a", 1)
    assert (run.status, module.pay.made[0], module.release.made) == ("waiting", 1, [])
    asyncio.run(until(lambda: not any(one.name.startswith("own") for one in threading.enumerate())))
    assert runs.reply("a", run.questions[0].id, "yes").result == ["yes", 3]
    assert (module.pay.made, module.release.made) == ([1, 2], [1])


async def test_a_branch_that_waits_for_a_waiting_one_by_a_lock_does_not_hold_the_run(database):
    class Locked(nn.Module):
        def __init__(self):
            self.ask = Ask()

        async def aforward(self, x):
            lock = anyio.Lock()

            async def one(item):
                async with lock:
                    return await self.ask.acall(item)

            return await nn.Map(one).acall([1, 2])

    runs = Runs(Locked(), database, lease=1)
    run = await reply_to_all(runs, await runs.astart("a", 0), "x")
    assert (await reply_to_all(runs, run, "y")).result == ["x", "y"]


async def test_a_reply_that_comes_while_the_run_is_busy_is_not_lost(database):
    slow = Outside(held=True)
    runs = Runs(Steps(nn.Parallel(Ask(), slow)), database)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(runs.astart, "a", 1)
        await until(lambda: slow.made)
        while not (run := await runs.aget("a")).questions:
            await anyio.sleep(0.01)
        threading.Timer(0.2, slow.go.set).start()
        assert list((await reply_to_all(runs, run, "yes")).result) == ["yes", 2]


async def test_a_worker_wakes_a_sleep_and_ends_a_wait_at_its_timeout(database):
    escalate = Outside()
    steps = Steps(Sleep(), lambda _: 1, nn.Fallback(Ask(timeout=0.5), escalate))
    runs = Runs(steps, database, lease=2)
    run = await runs.astart("a", 0.5)
    assert (run.status, run.questions) == ("waiting", ())
    async with working(runs) as ended:
        while not (run := await runs.aget("a")).questions:
            await anyio.sleep(0.01)
        assert (await ended("a")).result == 2
    with pytest.raises(RunError, match="its time is up"):
        await reply_to_all(runs, run)


async def test_after_a_denial_a_fallback_may_have_an_effect(database):
    runs = Runs(Steps(nn.Fallback(Approve(Outside()), Steps(Outside(), Outside()))), database)
    assert (await reply_to_all(runs, await runs.astart("a", 1), False)).result == 3


async def test_a_timer_can_win_a_race_against_a_question_or_a_slow_call(database):
    slow = nn.Lambda(Outside(held=True), idempotent=True)
    runs = Runs(Steps(nn.Race(Ask(), slow, Sleep()), Ask()), database)
    [question] = (await runs.astart("a", 0.2)).questions
    assert question.path == "steps.1"
    assert (await runs.areply("a", question.id, 5)).result == 5


def desk(made, model, instructions):
    def refund(euros: int) -> str:
        made.append(euros)
        return "Paid."

    def email(text: str) -> str:
        made.append(text)
        return "Sent."

    tools = [Approve(refund, when=lambda euros, **_: euros > 100), email]
    return Agent(model, instructions=instructions, tools=tools, name="desk")


async def test_an_agent_goes_on_after_its_prompt_and_model_have_changed(database):
    async def events(method, *args):
        async with mf.astream(method, *args) as stream:
            heard = [one.data if one.type == "delta" else one.type async for one in stream]
        return heard, stream.result

    made, first = [], ScriptedModel([[call("refund", euros=500), call("email", text="Sorry.")]])
    heard, run = await events(Runs(desk(made, first, "Be brief."), database).astart, "a", "Help!")
    assert heard == ["tool_call", "tool_call", "tool_result"]
    [question] = run.questions
    assert question.data == {"args": [], "kwargs": {"euros": 500}}
    assert first.requests[0]["tools"][0].name == "refund"

    second = ScriptedModel(["All done."])
    runs = Runs(desk(made, second, "Be kind."), database)
    heard, run = await events(runs.areply, "a", question.id, True)
    assert (run.result, made) == ("All done.", ["Sorry.", 500])
    assert heard == ["tool_result", "All", " done."]
    assert [one.text for one in second.requests[0]["messages"]] == [
        "Be kind.",
        "Help!",
        "",
        "Paid.",
        "Sent.",
    ]


@pytest.mark.parametrize("added", [False, True])
async def test_a_wrapper_may_be_put_around_the_pipeline_or_taken_off(database, added):
    pay = Outside()
    steps = Steps(pay, Ask(), pay, Ask(), pay)
    before, after = (
        Runs(one, database) for one in (steps, nn.Timeout(steps, 60))[:: 1 if added else -1]
    )
    run = await reply_to_all(after, await before.astart("a", 1), 10)
    assert ((await reply_to_all(after, run, 20)).result, pay.made) == (21, [1, 10, 20])


async def test_waiting_needs_a_run_and_no_external_call_around_it(database):
    for step in Ask(), Approve(abs):
        with pytest.raises(UsageError, match=r"durable\.Runs"):
            await step.acall(1)
    assert await Sleep().acall(0) is None
    outer = Steps(Ask())
    outer.external = True
    with pytest.raises(UsageError, match="cannot wait inside Steps"):
        await Runs(outer, database).astart("a", 1)


async def test_a_wait_that_would_keep_a_staggered_branch_from_starting_halts(database):
    other = Outside()
    with pytest.raises(mf.ReplayMismatch, match="begin that branch with Sleep"):
        await Runs(Steps(nn.Race(Ask(), other, stagger=60)), database).astart("a", 1)
    last = Runs(Steps(nn.Race(Outside(KeyError()), Ask(), stagger=60)), database)
    assert ((await last.astart("b", 1)).status, other.made) == ("waiting", [])


async def test_a_secret_among_the_positional_arguments_of_an_approval_stays_off_the_tape(
    database, tmp_path
):
    def login(user, password):
        return password == "hunter22"

    runs = Runs(Approve(login), database)
    run = await runs.astart("a", "ann", "hunter22")
    assert run.questions[0].data["args"][0] == "ann"
    run = await reply_to_all(runs, run)
    run.tape.save(path := tmp_path / "run.jsonl")
    assert (run.result, "hunter22" in path.read_text()) == (True, False)
