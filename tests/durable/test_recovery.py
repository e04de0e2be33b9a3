"""A run that wakes takes the course that it would have taken without the wait."""

import asyncio
from typing import Annotated

import anyio
import pytest
from pydantic import AfterValidator

import msgflux as mf
import msgflux.nn as nn
from msgflux.durable import Approve, Ask, Runs
from msgflux.errors import RunError
from tests.durable.parts import Outside, Steps
from tests.support import until

pytestmark = pytest.mark.anyio


class Code(nn.Module):
    """Runs an async function, which gets this module with its parts."""

    def __init__(self, function, **parts):
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    async def aforward(self, x):
        return await self.function(self, x)


async def reply_in_turn(runs, run, *values):
    for value in values:
        run = await runs.areply(run.id, run.questions[0].id, value)
    return run


@pytest.mark.parametrize("kind", [ValueError, TimeoutError])
async def test_a_branch_that_failed_beside_a_question_is_not_tried_again(database, kind):
    pay = Outside(kind())
    runs = Runs(Steps(nn.Race(pay, Ask())), database)
    run = await reply_in_turn(runs, await runs.astart("a", 1), "by hand")
    assert (run.result, pay.made) == ("by hand", [1])


@pytest.mark.parametrize("kind", [ValueError, TimeoutError])
def test_nor_is_a_task_of_the_users_own(database, kind):
    async def both(self, x):
        calls = self.ask.acall(x), self.pay.acall(x)
        reply, error = await asyncio.gather(*calls, return_exceptions=True)
        return reply, isinstance(error, kind)

    runs = Runs(Code(both, ask=Ask(), pay=(pay := Outside(kind()))), database)
    run = runs.reply("a", runs.start("a", 1).questions[0].id, "yes")
    assert (run.result, pay.made) == (("yes", True), [1])


async def twice(self, x):
    """Calls the step, asks, and calls the step again."""
    try:
        first = await self.step.acall(x)
    except TimeoutError:
        first = "late"
    await self.ask.acall(x)
    return first, await self.step.acall(x)


async def test_an_effect_inside_an_external_call_is_made_each_time(database):
    outer = Steps(pay := Outside())
    outer.external = True
    runs = Runs(Code(twice, step=outer, ask=Ask()), database)
    run = await reply_in_turn(runs, await runs.astart("a", 1), None)
    assert (run.result, pay.made) == ((2, 2), [1, 1])


async def test_a_call_that_timed_out_before_a_wait_is_new_after_it_with_a_new_key(database):
    keys = []

    async def pay(x):
        keys.append(mf.idempotency_key())
        if len(keys) == 1:
            await anyio.sleep_forever()
        return "paid"

    def runs(seconds):
        step = nn.Timeout(nn.Lambda(pay, external=True, idempotent=True), seconds)
        return Runs(Code(twice, step=step, ask=Ask()), database)

    run = await reply_in_turn(runs(60), await runs(1).astart("a", 1), None)
    assert (run.result, len(set(keys))) == (("late", "paid"), 2)


async def test_an_approval_in_a_branch_that_lost_is_not_used_for_the_next_race(database):
    pay = Outside()
    race = nn.Race(Steps(Approve(pay), Ask()), Ask())
    runs = Runs(Code(twice, step=race, ask=Ask()), database)
    run = await runs.astart("a", 1)
    for path in "step.0.steps.0.ask", "step.1", "ask":
        [question] = (one for one in run.questions if one.path == path)
        run = await runs.areply("a", question.id, True)
    assert {one.path for one in run.questions} == {"step.0.steps.0.ask", "step.1"}
    assert pay.made == [1]


async def test_a_branch_that_won_by_a_delta_stays_the_winner_when_no_one_listens(database):
    async def speak(self, x):
        await until(lambda: read.made)
        await mf.aemit("Let me ask.", type="delta")
        return await self.ask.acall(await self.ask.acall(x))

    read, pay = Outside(held=True), Outside()
    read.idempotent = True
    runs = Runs(Steps(nn.Race(Code(speak, ask=Ask()), Steps(read, pay))), database)
    async with mf.astream(runs.astart, "a", 1) as stream:
        assert [event.data async for event in stream] == ["Let me ask."]
    read.go.set()
    run = await reply_in_turn(runs, stream.result, "first", "second")
    assert (run.result, read.made, pay.made) == ("second", [1], [])


async def test_a_validator_changes_a_reply_once(database):
    runs = Runs(Steps(Ask(Annotated[int, AfterValidator(lambda euros: 100 * euros)])), database)
    [question] = (await runs.astart("a", 1)).questions
    for same in 2, 2, "2":
        assert (await runs.areply("a", question.id, same)).result == 200


async def test_a_question_made_inside_forward_refuses_a_reply_and_takes_another(database):
    async def ask(self, x):
        return [await Ask(int).acall(x) for _ in range(2)]

    runs = Runs(Code(ask), database)
    run = await runs.astart("a", 1)
    with pytest.raises(RunError, match="does not fit"):
        await reply_in_turn(runs, run, "many")
    assert (await reply_in_turn(runs, run, 3, 4)).result == [3, 4]


async def test_questions_that_share_a_path_each_get_their_own_reply(database):
    step = Code(lambda self, x: self.ask.acall(x), ask=Ask(int))
    runs = Runs(Steps(Approve(Approve(step))), database)
    run = await runs.astart("a", 1)
    with pytest.raises(RunError, match="does not fit"):
        await reply_in_turn(runs, run, 1)
    assert (await reply_in_turn(runs, run, True, True, 5)).result == 5


@pytest.mark.parametrize("shown", ["[redacted]", "Pay [redacted]"])
async def test_an_approval_of_text_that_looks_redacted_holds_for_no_other(database, shown):
    def runs(text):
        return Runs(Steps(lambda x: text, Approve(made.append)), database)

    made = []
    run = await runs(shown).astart("a", 1)
    with pytest.raises(mf.ReplayMismatch, match="other inputs"):
        await reply_in_turn(runs("Pay Mallory"), run, True)
    assert made == []


@pytest.mark.parametrize("cause", ["other inputs", "in doubt"])
async def test_the_reason_for_a_halt_shows_no_secret(database, cause):
    def login(password, options, iban):
        if cause == "in doubt":
            raise TimeoutError

    def runs(secret):
        def code(self, x):
            return self.step.acall(secret, {"api_key": secret}, iban=secret)

        steps = Steps(Code(code, step=nn.Lambda(login, external=True)), Ask())
        return Runs(steps, database, redact=mf.Redactor(keys=["iban"]))

    if cause == "in doubt":
        with pytest.raises(TimeoutError):
            await runs("hunter22").astart("a", 1)
        going_on = runs("hunter22").aresume("a")
    else:
        going_on = reply_in_turn(runs("hunter33"), await runs("hunter22").astart("a", 1), None)
    with pytest.raises(mf.ReplayMismatch, match=cause) as caught:
        await going_on
    assert "hunter" not in str(caught.value)


async def test_a_resume_of_a_tape_also_makes_the_inner_effect_again():
    outer = Steps(pay := Outside())
    outer.external = True
    module = Code(twice, step=outer, ask=Outside(ValueError()))
    with mf.Tape(values=True) as tape, pytest.raises(ValueError):  # noqa: PT011
        await module.acall(1)
    assert (await tape.aresume(module), pay.made) == ((2, 2), [1, 1])


async def test_of_two_equal_keyed_calls_the_one_that_was_cut_off_keeps_its_key(database):
    class Twice(nn.Module):
        def __init__(self):
            self.keys, self.pay = [], nn.Lambda(self.send, external=True, idempotent=True)

        async def send(self, x):
            self.keys.append(mf.idempotency_key())
            if len(self.keys) == 1:
                await until(lambda: len(self.keys) == 2)
                await anyio.sleep_forever()

        async def aforward(self, x):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self.pay.acall, x)
                await until(lambda: self.keys)
                await self.pay.acall(x)
                self.ended.set()

    module = Twice()
    module.ended, runs = anyio.Event(), Runs(module, database)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(runs.astart, "a", 1)
        await module.ended.wait()
        tasks.cancel_scope.cancel()
    assert (await runs.astart("a", 1)).status == "ok"
    assert (len(module.keys), len(set(module.keys))) == (3, 2)
