import asyncio
import uuid
from contextlib import nullcontext
from functools import partial

import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ReplayMismatch
from tests.support.effects import App, AsyncApp, Service


class Pay(nn.Module):
    """Sends a key to a service that drops repeats, and then loses some answers."""

    external = idempotent = True

    def __init__(self, losses=0):
        self.keys, self.losses = [], losses

    def forward(self, cents):
        self.keys.append(mf.idempotency_key())
        if len(self.keys) <= self.losses:
            raise TimeoutError
        return cents


def test_a_key_is_the_same_in_each_attempt_and_new_in_each_run():
    pay = Pay(2)
    flow = nn.Retry(nn.Retry(pay, 2, backoff=0), backoff=0)
    flow(5), flow(5), pay(5), pay(5)
    assert [pay.keys.count(key) for key in dict.fromkeys(pay.keys)] == [3, 1, 1, 1]
    assert uuid.UUID(pay.keys[0])


def test_each_call_and_each_asking_gets_its_own():
    def body(self):
        self.pay(5), self.pay(5), self.pay(6), self.each([5, 5])
        self.pay.keys += [mf.idempotency_key(), mf.idempotency_key()]
        raise OSError

    pay = Pay()
    with pytest.raises(OSError):  # noqa: PT011 - raised above
        nn.Retry(App(body, pay=pay, each=nn.Map(pay, 1)), 2, backoff=0)()
    assert pay.keys[:7] == pay.keys[7:]
    assert len(set(pay.keys)) == 7


def test_a_resume_sends_the_key_again(record):
    pay = Pay(2)
    flow = nn.Sequential(nn.Retry(pay, 1))
    tape = record(flow, 5, fails=TimeoutError)
    with pytest.raises(TimeoutError):
        tape.resume(flow)
    assert tape.resume(flow) == 5
    assert (len(pay.keys), len(set(pay.keys))) == (3, 1)


def test_a_key_among_a_calls_inputs_matches_in_a_replay_and_a_resume(record):
    app = App(
        lambda self: self.ship(self.charge(mf.idempotency_key())),
        charge=Service(),
        ship=Service(ConnectionError()),
    )
    tape = record(app, fails=ConnectionError)
    with pytest.raises(ConnectionError):
        tape.replay(app)
    assert tape.resume(app) == f"{app.charge.calls[0]}#1#2"


def test_tasks_that_start_in_another_order_do_not_swap_keys(record):
    async def body(self):
        found = await asyncio.gather(*map(self.key.acall, self.order))
        return dict(zip(self.order, found, strict=True))

    app = AsyncApp(body, key=nn.Lambda(lambda _: mf.idempotency_key()), order="ab")
    tape = record(app)
    app.order = "ba"
    assert tape.replay(app) == tape.entries[0].output


class Order:
    """What no tape can store."""


@pytest.mark.parametrize("make", [lambda _: Order(), lambda card: {"token": card}])
def test_orders_that_look_alike_on_a_tape_never_get_each_others_key(make):
    pay, unpaid = Pay(), [make("a"), make("b")]

    def body(self):
        self.pay(unpaid.pop(0))
        if unpaid:
            raise OSError("once")

    with pytest.raises(OSError, match="other inputs"):
        nn.Retry(App(body, pay=pay), backoff=0)()
    assert len(pay.keys) == 1


def test_one_object_that_no_tape_can_store_keeps_its_key():
    nn.Retry(pay := Pay(1), backoff=0)(Order())
    assert pay.keys[0] == pay.keys[1]


def test_an_item_keeps_its_key_in_a_shorter_list():
    pay, lists = Pay(1), iter([[0, 5], [5]])
    each = nn.Map(App(lambda self, cents: cents and self.pay(cents), pay=pay), 1)
    nn.Retry(nn.Sequential(lambda: next(lists), each), backoff=0)()
    assert pay.keys[0] == pay.keys[1]


def test_no_attempt_sends_another_key_for_what_may_have_been_paid():
    pay, amounts = Pay(1), iter([5, 6])
    with pytest.raises(TimeoutError, match="in an earlier attempt, with other inputs"):
        nn.Retry(nn.Sequential(lambda: next(amounts), pay), backoff=0)()
    with pytest.raises(TimeoutError, match="Batch may have had its effect"):
        nn.Retry(nn.Batch(batched := Pay(1)), backoff=0)(5)
    assert (len(pay.keys), len(batched.keys)) == (1, 1)


def test_a_call_whose_tasks_could_swap_their_keys_is_not_repeated():
    async def pay_all():
        async def one():
            keys.append(mf.idempotency_key())

        await asyncio.gather(one(), one())
        raise ConnectionError

    keys = []
    with pytest.raises(ConnectionError, match="no further attempt"):
        nn.Retry(nn.Lambda(pay_all, external=True, idempotent=True), backoff=0)()
    assert len(keys) == 2


@pytest.mark.parametrize("watcher", [nullcontext, mf.Tape])
def test_a_module_sends_one_key_from_all_branches(watcher):
    pay = Pay(1)
    either = nn.Fallback(lambda cents: pay(cents), partial(pay))
    with watcher():
        App(lambda self: self.either(5), pay=pay, either=either)()
    assert pay.keys[0] == pay.keys[1]


@pytest.mark.parametrize(("name", "cents"), [("pay", 6), ("renamed", 5)])
def test_a_resume_does_not_pay_again_under_another_key(record, name, cents):
    pay, ship = Pay(), Service(KeyError())
    tape = record(App(lambda self: self.ship(self.pay(5)), pay=pay, ship=ship), fails=KeyError)
    with pytest.raises(ReplayMismatch, match=r"other inputs|already succeeded"):
        tape.resume(App(lambda self: self.ship(pay(cents)), ship=ship, **{name: pay}))
    assert len(pay.keys) == 1
