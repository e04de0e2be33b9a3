"""The table for a resume, row by row."""

import asyncio
import threading
import time
import uuid
from contextlib import suppress

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ReplayMismatch, TapeError
from msgflux.http import HTTP
from tests.support.effects import App, AsyncApp, Service, reloaded
from tests.support.steps import Flaky


def down():
    return Service(ConnectionError("down"))


def test_a_success_with_a_fresh_input_is_not_repeated(record):
    app = App(lambda self: self.ship(self.charge(uuid.uuid4().hex)), charge=Service(), ship=down())
    tape = record(app, fails=ConnectionError)
    with pytest.raises(ReplayMismatch, match=r"other inputs.*idempotency_key.*live=\['charge'\]"):
        tape.resume(app)
    assert (len(app.charge.calls), len(app.ship.calls)) == (1, 1)


@pytest.mark.parametrize("effect_after", [False, True])
def test_a_read_with_other_inputs_runs_unless_an_effect_came_after_it(record, effect_after):
    def body(self):
        self.look(uuid.uuid4().hex)
        return self.ship(effect_after and self.charge(5))

    app = App(body, look=Service(idempotent=True), charge=Service(), ship=down())
    tape = record(app, fails=ConnectionError)
    if effect_after:
        with pytest.raises(ReplayMismatch, match="'look' was called with other inputs"):
            tape.resume(app)
    else:
        assert tape.resume(app) == "False#2"
    assert len(app.look.calls) == 2 - effect_after


@pytest.mark.parametrize(("method", "sent"), [("POST", 1), ("PUT", 2), ("GET", 2)])
def test_a_request_in_doubt_runs_again_only_if_that_is_safe(record, server, method, sent):
    server.handler = lambda e: e.reply({}) if len(server.requests) > 1 else e.connection.shutdown(2)
    app = App(lambda self: self.api(method, "/charges").status_code, api=HTTP(server.url))
    tape = record(app, fails=ConnectionError)
    if sent == 1:
        with pytest.raises(ReplayMismatch, match="'api' is in doubt") as raised:
            tape.resume(app)
        assert raised.value.path == "api"
    else:
        assert tape.resume(app) == 200
    assert len(server.requests) == sent


def test_a_call_may_be_marked_idempotent_after_it_was_recorded(record):
    flow = nn.Sequential(Service(TimeoutError()))
    tape = record(flow, 5, fails=TimeoutError)
    flow[0].idempotent = True
    assert tape.resume(flow) == "5#2"


def test_an_effect_that_raised_after_it_succeeded_stops(record):
    charge = Service()
    with charge.register_forward_hook(lambda *_: {}["receipt"]):
        tape = record(charge, 5, fails=KeyError)
    with pytest.raises(ReplayMismatch, match="had its effect, but then raised"):
        tape.resume(charge)
    assert charge.calls == [5]


def test_an_effect_inside_an_external_call_that_failed_is_answered(record):
    app = App(lambda self: self.ship(self.charge(5)), charge=Service(), ship=Flaky(KeyError()))
    app.external = True
    assert record(app, fails=KeyError).resume(app) == "5#1"


def test_a_tape_that_was_saved_in_mid_call_is_in_doubt(tmp_path):
    charge = nn.Lambda(lambda: tape.save(tmp_path / "run.jsonl"), external=True)
    with mf.Tape(values=True) as tape:
        charge()
    with pytest.raises(ReplayMismatch, match="in doubt: it began and then was cut off"):
        mf.Tape.load(tmp_path / "run.jsonl").resume(charge)


def caught(self):
    try:
        return self.card(5)
    except OSError:
        return self.voucher(5)


def suppressed(self):
    with suppress(OSError):
        self.card(5)
    return self.voucher(5)


def gathered(self):
    async def both():
        await asyncio.gather(self.card.acall(5), return_exceptions=True)

    asyncio.run(both())
    return self.voucher(5)


@pytest.mark.parametrize("error", [ConnectionError("down"), TimeoutError()], ids=repr)
@pytest.mark.parametrize("pay", [caught, suppressed, gathered])
def test_a_failure_that_the_run_went_on_from_stands(record, pay, error):
    app = App(lambda self: self.ship(pay(self)), card=Service(error), voucher=Service())
    app.ship = Flaky(KeyError())
    assert record(app, fails=KeyError).resume(app) == "5#1"
    assert (app.card.calls, app.voucher.calls) == ([5], [5])


def test_a_failure_stands_though_a_later_one_reads_the_same(record):
    app = App(lambda self: self.ship(caught(self)), card=down(), voucher=Service(), ship=down())
    assert record(app, fails=ConnectionError).resume(app) == "5#1#2"
    assert app.card.calls == [5]


def test_a_call_that_the_code_gave_up_on_stands(record):
    async def body(self):
        with anyio.move_on_after(0.01):
            await self.slow.acall()
        return await self.ship.acall(await self.voucher.acall(5))

    async def slow():
        started.append(True)
        await anyio.sleep_forever()

    started = []
    app = AsyncApp(body, slow=nn.Lambda(slow, external=True), voucher=Service(), ship=down())
    assert record(app, fails=ConnectionError).resume(app) == "5#1#2"
    assert started == [True]


def by_hand(self):
    for _ in range(2):
        with suppress(OSError):
            return self.card(5)
    return self.card(5)


@pytest.mark.parametrize(
    "make",
    [
        lambda card, voucher: nn.Fallback(nn.Retry(card, backoff=0), voucher),
        lambda card, voucher: App(lambda self, _: caught(self), card=card, voucher=voucher),
        lambda card, voucher: App(lambda self, _: by_hand(self), card=card),
    ],
    ids=["flow modules", "except", "loop"],
)
def test_attempts_and_fallbacks_that_all_failed_start_again(record, make):
    card, voucher = Service(*(ConnectionError(n) for n in "abc")), down()
    flow = make(card, voucher)
    tape = record(flow, 5, fails=ConnectionError)
    card.errors.clear()
    assert tape.resume(flow) == f"5#{len(card.calls)}"
    assert len(voucher.calls) <= 1


def order(self):
    receipt = self.charge(5)
    try:
        return self.ship(receipt)
    except Exception:
        self.refund(receipt)
        raise


@pytest.mark.parametrize("ship", [down, lambda: Flaky(ConnectionError())])
def test_a_run_that_was_undone_stops_before_the_failed_call(record, ship):
    app = App(order, charge=Service(), ship=ship(), refund=Service())
    tape = record(app, fails=ConnectionError)
    for _ in range(2):
        with pytest.raises(ReplayMismatch, match="then called Service at 'refund'") as raised:
            tape.resume(app)
        assert raised.value.path == "ship"
    assert tape.resume(app, live=["ship"]).startswith("5#1")
    assert (app.charge.calls, app.refund.calls) == ([5], ["5#1"])


def test_a_stop_is_not_taken_for_a_failure_to_undo(record):
    app = App(lambda self: self.ship(self.charge(5)), charge=Service(), refund=Service())
    app.ship = Service(TimeoutError())
    tape = record(app, fails=TimeoutError)
    app.body = order
    with mf.Tape(values=True) as stopped, pytest.raises(ReplayMismatch, match="in doubt"):
        tape.resume(app)
    with pytest.raises(ReplayMismatch, match="in doubt"):
        tape.resume(app)
    with pytest.raises(TapeError, match="a resume that stopped"):
        stopped.resume(app)
    assert (app.refund.calls, app.ship.calls) == ([], ["5#1"])


def test_no_new_effect_follows_a_recorded_one_that_was_passed_by(record):
    app = App(lambda self: self.ship(self.card(5)), card=Service(), voucher=Service(name="voucher"))
    app.ship = Flaky(KeyError())
    tape = record(app, fails=KeyError)
    app.body = lambda self: self.voucher(5)
    with pytest.raises(ReplayMismatch, match="passed by that of Service at 'card'"):
        tape.resume(app)
    app.body = lambda self: "nothing to pay"
    with pytest.raises(ReplayMismatch, match="returned without calling Service at 'card'"):
        tape.resume(app)
    assert tape.resume(app, live=["card"]) == "nothing to pay"
    assert (app.card.calls, app.voucher.calls) == ([5], [])


@pytest.mark.parametrize("choice", [{"live": ["mail"]}, {"stubs": {"mail": str}}], ids=str)
def test_an_effect_that_was_passed_by_with_leave_is_still_not_repeated(record, choice):
    app = App(lambda self: self.ship(self.card(5)), card=Service(), mail=Service(name="mail"))
    app.ship = Flaky(KeyError())
    tape = record(app, fails=KeyError)
    app.body = lambda self: (self.mail("hello"), self.card(6))
    for _ in range(2):
        with pytest.raises(ReplayMismatch, match="'card' was called with other inputs"):
            tape.resume(app, **choice)
    app.body = lambda self: self.mail("hello")
    assert tape.resume(app, **choice).startswith("hello")
    assert app.card.calls == [5]


def test_tasks_that_failed_alike_one_after_the_other_all_run_again(record):
    async def body(self):
        return await asyncio.gather(self.first.acall(1), self.second.acall(2))

    app = AsyncApp(body, first=Service(ConnectionError()), second=Service(ConnectionError()))
    assert record(app, fails=ConnectionError).resume(app) == ["1#2", "2#2"]


def test_items_in_another_order_are_not_charged_again(record):
    app = App(lambda self: self.each(self.items), items=[1, 2, 3])
    charge = Service()
    app.each = nn.Map(nn.Sequential(lambda x: 6 // (x - 2) and x, charge), 1)
    tape = record(app, fails=ZeroDivisionError)
    app.items, app.each = [3, 4, 1], nn.Map(nn.Sequential(int, charge))
    with pytest.raises(ReplayMismatch):
        tape.resume(app)
    assert charge.calls.count(1) == 1


def test_a_new_effect_waits_for_the_tasks_that_will_use_the_recorded_ones(record):
    async def one(self, x):
        await anyio.sleep(self.delays[x])
        return await self.charge.acall(self.check(x))

    async def body(self):
        return await asyncio.gather(one(self, 0), one(self, 1))

    app = AsyncApp(body, charge=Service(), delays=[0, 0.03], check=lambda x: 0 // (1 - x))
    tape = record(app, fails=ZeroDivisionError)
    app.delays, app.check = [0.03, 0], int
    assert tape.resume(app) == ["0#1", "1#2"]


def test_a_retry_makes_no_attempt_after_an_effect_from_the_tape(record):
    flow = nn.Retry(nn.Sequential(Service(), Flaky(KeyError(), KeyError())), backoff=0)
    tape = record(flow, 5, fails=KeyError)
    with pytest.raises(KeyError):
        tape.resume(flow)
    assert tape.resume(flow) == "5#1"


def test_a_batch_that_holds_an_effect_is_one_for_each_caller(record):
    charge = Service(TimeoutError())
    flow = nn.Sequential(nn.Batch(nn.Sequential(charge, lambda text: [text])))
    with pytest.raises(ReplayMismatch, match="in doubt"):
        record(flow, 5, fails=TimeoutError).resume(flow)
    flow = nn.Sequential(flow[0], down())
    assert record(flow, 6, fails=ConnectionError).resume(flow) == "[6]#2#2"
    assert charge.calls == [[5], [6]]


@pytest.mark.parametrize("saved", [False, True])
def test_a_tape_remembers_what_its_resumes_did(record, tmp_path, saved):
    steps = [down(), Service(), down(), Service(TimeoutError()), Service()]
    flow = nn.Sequential(*steps)
    tape = record(flow, "x", fails=ConnectionError)
    for error in (ConnectionError, TimeoutError, ReplayMismatch):
        with pytest.raises(error):
            tape.resume(flow)
        tape = reloaded(tape, tmp_path) if saved else tape
    for _ in range(2):
        assert tape.resume(flow, live=["3"]) == "x#2#1#2#2#1"
        tape = reloaded(tape, tmp_path) if saved else tape
    assert [len(step.calls) for step in steps] == [2, 1, 2, 2, 1]
    assert len(tape.entries) == 2
    with pytest.raises(ConnectionError):
        tape.replay(flow)


def test_it_remembers_also_under_a_wrapper_that_was_added(record):
    steps = [down(), Service(ConnectionError(), ConnectionError())]
    flow = nn.Sequential(*steps)
    tape = record(flow, "x", fails=ConnectionError)
    today = nn.Timeout(nn.Sequential(nn.Retry(steps[0]), nn.Retry(steps[1], backoff=0)), 60)
    assert tape.resume(today) == tape.resume(today) == "x#2#3"


def test_it_remembers_the_resume_of_one_entry(record):
    flow = nn.Sequential(Service(), nn.Sequential(down(), Service()), Service())
    tape = record(flow, "x", fails=ConnectionError)
    assert tape.resume(flow, entry=tape.find("1")[0]) == "x#1#2#1"
    assert tape.resume(flow) == "x#1#2#1#1"


def test_one_tape_is_not_resumed_twice_at_once(record):
    def ship(x):
        if tapes:
            with pytest.raises(TapeError, match="already being resumed"):
                tapes[0].resume(flow)
            return "shipped"
        raise ConnectionError

    tapes, flow = [], nn.Sequential(ship)
    tapes.append(record(flow, 5, fails=ConnectionError))
    assert tapes[0].resume(flow) == "shipped"


def test_work_that_outlives_a_resume_makes_no_external_call(record):
    def later():
        time.sleep(0.05)
        try:
            app.mail(1)
        except ReplayMismatch as error:
            errors.append(error)

    def body(self):
        self.ship(5)
        threads.append(threading.Thread(target=later))
        threads[0].start()

    threads, errors, app = [], [], App(body, ship=down(), mail=Service())
    record(app, fails=ConnectionError).resume(app)
    threads[0].join()
    assert app.mail.calls == []
    assert "outlived" in str(errors[0])
