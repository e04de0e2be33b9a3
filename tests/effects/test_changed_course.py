"""A resume stops where the tape may not show all that the run did, or the code has changed."""

import asyncio
import threading

import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ReplayMismatch
from tests.support.effects import App, AsyncApp, Service, reloaded


@pytest.mark.asyncio
@pytest.mark.parametrize("in_a_call", [True, False])
async def test_a_task_that_outlived_the_tape_may_have_had_its_effect(in_a_call, tmp_path):
    go, send = asyncio.Event(), Service()
    wait = nn.Lambda(go.wait).acall if in_a_call else go.wait

    async def later(self):
        await wait()
        await self.send.acall("ann")

    async def body(self):
        await asyncio.gather(later(self), self.look.acall())

    app = AsyncApp(body, send=send, look=Service(KeyError(), idempotent=True))
    with mf.Tape(values=True) as tape, pytest.raises(KeyError):
        await app.acall()
    go.set()
    await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
    for _ in range(2):
        tape = reloaded(tape, tmp_path)
        with pytest.raises(ReplayMismatch, match=r"ran on, unseen .* with \('ann'\)"):
            await tape.aresume(app)
    await tape.aresume(app, stubs={"send": str})
    assert send.calls == ["ann"]


def test_so_may_the_thread_of_a_call_that_was_cancelled(record):
    go, send = threading.Event(), Service()
    flow = nn.Timeout(App(lambda self: go.wait(10) and self.send("ann"), send=send), 0.2)
    tape = record(flow, fails=TimeoutError)
    go.set()
    with pytest.raises(ReplayMismatch, match="ran on, unseen"):
        tape.resume(flow)


@pytest.mark.asyncio
async def test_a_task_between_two_calls_is_seen_before_it_makes_the_second(tmp_path):
    async def later(self):
        await self.look.acall()
        await asyncio.Event().wait()

    async def body(self):
        await asyncio.gather(later(self), self.send.acall())

    app = AsyncApp(body, look=Service(idempotent=True), send=Service(KeyError()))
    with mf.Tape(values=True) as tape, pytest.raises(KeyError):
        await app.acall()
    with pytest.raises(ReplayMismatch, match="ran on, unseen"):
        await reloaded(tape, tmp_path).aresume(app)
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()


def slow_at_first():
    async def read():
        await asyncio.sleep(delays.pop())

    delays = [0, 1]
    return nn.Lambda(read, external=True, idempotent=True)


def test_a_task_that_is_only_a_read_has_no_effect_to_come(record):
    async def body(self):
        await asyncio.gather(self.slow.acall(), self.look.acall())
        return await self.send.acall("ann")

    app = AsyncApp(body, slow=slow_at_first(), send=Service())
    app.look = Service(KeyError(), idempotent=True)
    assert record(app, fails=KeyError).resume(app) == "ann#1"


def test_nor_has_a_thread_that_was_cancelled_while_it_waited_for_an_async_module(record):
    app = App(lambda self: self.slow() or self.send("ann"), slow=slow_at_first(), send=Service())
    flow = nn.Timeout(app, 0.2)
    assert record(flow, fails=TimeoutError).resume(flow) == "ann#1"


def test_an_idempotent_call_may_have_undone_the_steps_before_a_bug(record):
    def body(self):
        self.charge(5)
        try:
            return self.ship(1 / self.parcels)
        except ZeroDivisionError:
            self.refund(5)
            raise

    app = App(body, parcels=0, charge=Service(), ship=Service(), refund=Service(idempotent=True))
    tape = record(app, fails=ZeroDivisionError)
    app.parcels = 1
    with pytest.raises(ReplayMismatch, match="passed by that of Service at 'refund'"):
        tape.resume(app)
    assert app.ship.calls == []


def test_modules_outside_the_tree_that_share_a_name_are_not_confused(record):
    sms, mail = Service(), Service()
    tape = record(App(lambda self: (sms("hi"), 1 / 0)), fails=ZeroDivisionError)
    with pytest.raises(ReplayMismatch, match="another module of that name"):
        tape.resume(App(lambda self: (mail("hi"), sms("hi"))))
    assert sms.calls == ["hi"]


def test_the_stop_says_that_an_item_or_a_step_has_moved(record):
    app = App(lambda self: [self.each(self.items), 1 / 0], items=[1, 2], each=nn.Map(Service(), 1))
    tape = record(app, fails=ZeroDivisionError)
    app.items = [2]
    with pytest.raises(ReplayMismatch, match="already succeeded with these inputs as another"):
        tape.resume(app)

    steps = [Service(name="charge"), Service(KeyError(), name="ship")]
    tape = record(nn.Sequential(*steps), 5, fails=KeyError)
    with pytest.raises(ReplayMismatch, match="already succeeded with these inputs at '0'"):
        tape.resume(nn.Sequential(abs, *steps))


def test_a_stop_in_doubt_shows_the_inputs_but_no_secret(record):
    charge = Service(TimeoutError())
    app = App(lambda self: self.charge("A7", api_key="hunter22"), charge=charge)
    with pytest.raises(ReplayMismatch, match=r"with \('A7', api_key='\[redacted\]'\)"):
        record(app, fails=TimeoutError).resume(app)


def test_a_resume_needs_only_one_of_the_attempts_that_sent_the_same_key(record):
    keys, bugs = [], [KeyError] * 3

    def pay():
        keys.append(mf.idempotency_key())

    def body(self):
        self.pay()
        if bugs:
            raise bugs.pop()
        return "paid"

    flow = nn.Retry(App(body, pay=nn.Lambda(pay, external=True, idempotent=True)), 3, backoff=0)
    tape = record(flow, fails=KeyError)
    assert tape.resume(flow) == "paid"
    assert keys == keys[:1] * 3
