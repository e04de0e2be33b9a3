"""The ways on from a stop, and the settings and hooks that cause one."""

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import ArgumentError, DeadlineError, ReplayMismatch, UsageError
from tests.support.effects import App, Service
from tests.support.steps import Flaky


def checkout(self, cents):
    return self.ship(self.label(self.charge(cents)))


def broken():
    return App(checkout, charge=Service(), label=Flaky(KeyError()), ship=nn.Sequential(Service()))


async def awaited(receipt):
    return f"stubbed {receipt}"


@pytest.mark.parametrize("stub", ["stubbed {}".format, awaited])
@pytest.mark.parametrize("glob", ["ship.0", "ship", "*.ship", "*"])
def test_a_fix_is_shown_offline_with_stubs_for_the_calls_that_were_never_reached(
    record, glob, stub
):
    app = broken()
    tape = record(app, 5, fails=KeyError)
    with pytest.raises(ReplayMismatch, match=r"no call there.*stubs=\{'ship.0'"):
        tape.replay(app)
    with mf.Tape() as again:
        assert tape.replay(app, stubs={glob: stub}, live=["*"]) == "stubbed 5#1"
    assert (app.charge.calls, app.ship[0].calls) == ([5], [])
    assert [entry.path for entry in again.entries if entry.replayed] == ["charge", "ship.0"]


def test_the_innermost_stub_wins(record):
    app = broken()
    stubs = {"ship": lambda _: "outer", "ship.0": lambda _: "inner"}
    assert record(app, 5, fails=KeyError).replay(app, stubs=stubs) == "inner"


@pytest.mark.parametrize("choose", [lambda app: "ship", lambda app: app.ship, lambda app: app])
def test_live_makes_only_the_calls_that_would_stop(record, choose):
    app = broken()
    assert record(app, 5, fails=KeyError).replay(app, live=[choose(app)]) == "5#1#1"
    assert app.charge.calls == [5]


def test_a_stub_settles_a_doubt_and_is_not_remembered(record):
    flow = nn.Map(nn.Sequential(Service(TimeoutError()), Service()), 1)
    tape = record(flow, [1, 2], fails=TimeoutError)
    assert tape.resume(flow, stubs={"step.0": lambda _: "found"}) == ["found#1", "2#2#2"]
    with pytest.raises(ReplayMismatch, match="in doubt"):
        tape.resume(flow)
    assert tape.resume(flow, stubs={"step.0": lambda _: "found"}) == ["found#1", "2#2#2"]
    assert flow.step[0].calls == [1, 2]


def test_a_live_call_takes_the_place_of_the_recorded_one_for_later_resumes(record):
    app = App(lambda self: self.ship(self.charge(self.cents)), cents=5, charge=Service())
    app.ship = Flaky(KeyError())
    tape = record(app, fails=KeyError)
    app.cents = 6
    assert tape.resume(app, live=["charge"]) == tape.resume(app) == "6#2"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"live": ["shp"]}, ArgumentError, "'shp', which matches no path.*'ship'"),
        ({"stubs": {"shp": str}}, ArgumentError, "stubs= has 'shp'"),
        ({"live": [nn.Tanh()]}, ArgumentError, "Tanh, which is neither"),
        ({"live": "ship"}, UsageError, "lists of globs or modules"),
        ({"live": [checkout]}, UsageError, "lists of globs or modules"),
        ({"stubs": {"ship": "ok"}}, UsageError, "dict of functions"),
    ],
)
def test_a_choice_that_names_nothing_is_refused(record, options, error, message):
    app = broken()
    tape = record(app, 5, fails=KeyError)
    for run in (tape.replay, tape.resume):
        with pytest.raises(error, match=message):
            run(app, **options)


class Model(nn.Module):
    external = idempotent = True

    def __init__(self, size, *errors, seconds=0):
        self.size, self.errors, self.seconds = size, list(errors), seconds

    def settings(self):
        return {"size": self.size}

    async def aforward(self, text):
        await anyio.sleep(self.seconds)
        if self.errors:
            raise self.errors.pop(0)
        return f"{self.size}: {text}"


def test_other_settings_count_as_other_inputs_in_a_replay_alone(record):
    tape = record(nn.Sequential(Model("big")), "hi")
    with pytest.raises(ReplayMismatch, match=r"size.*recorded 'big', actual 'small'"):
        tape.replay(nn.Sequential(Model("small")))
    assert tape.replay(nn.Sequential(Model("small")), live=["0"]) == "small: hi"
    assert tape.replay(nn.Sequential(Model("big", OSError())), live=["0"]) == "big: hi"
    assert tape.resume(nn.Sequential(Model("small"))) == "big: hi"


def test_with_unknown_settings_only_an_idempotent_live_call_is_made(record):
    flow = nn.Parallel(Service(idempotent=True), Service())
    tape = record(flow, 5)
    assert tape.replay(flow) == ("5#1", "5#1")
    assert tape.replay(flow, live=["*"]) == ("5#2", "5#1")


def test_around_a_live_call_the_flow_modules_work_as_usual(record):
    def flow(model, seconds=60):
        return nn.Sequential(nn.Retry(nn.Timeout(nn.Limit(model, 1), seconds), 2, backoff=0))

    tape = record(flow(Model("big")), "hi")
    assert tape.replay(flow(Model("small", OSError())), live=["0"]) == "small: hi"
    with pytest.raises(DeadlineError):
        tape.replay(flow(Model("small", seconds=60), 0.01), live=["0"])
    late = record(flow(Model("big", seconds=60), 0.01), "hi", fails=DeadlineError)
    assert late.replay(flow(Model("small")), live=["0"]) == "small: hi"


def test_a_replay_stops_if_a_hook_that_changed_the_call_is_gone(record):
    def cap(module, args, kwargs):
        return (min(args[0], 100),), kwargs

    charge = Service()
    with charge.register_forward_hook(lambda *_: None), charge.register_forward_pre_hook(cap):
        tape = record(charge, 500)
    with pytest.raises(ReplayMismatch, match=r"no longer has the hook .*\.cap"):
        tape.replay(charge)
    charge.register_forward_pre_hook(cap)
    assert tape.replay(charge) == "100#1"


def test_what_a_call_put_in_its_arguments_is_put_there_again(record):
    def fill(order, *, notes):
        order["cents"] = 500
        notes.append("priced")

    def body(self):
        self.fill(order := {"cents": 0}, notes=(notes := ["new"]))
        return order, notes

    app = App(body, fill=nn.Lambda(fill, external=True))
    assert record(app).replay(app) == ({"cents": 500}, ["new", "priced"])


def test_a_value_that_cannot_be_stored_is_logged_once_for_each_type_and_path(caplog):
    class Socket:
        pass

    flow = nn.Parallel({"first": lambda: [Socket(), Socket()], "second": Socket})
    with mf.Tape(values=True):
        nn.Sequential(flow, len)(), nn.Sequential(flow, len)()
    paths = [record.args[2] for record in caplog.records]
    assert sorted(paths) == ["0", "0.first", "0.second", "1"]
    assert "cannot store the" in caplog.text


def test_a_live_read_that_had_timed_out_is_made_at_once(record):
    class Model(nn.Module):
        external = idempotent = True

        def settings(self):
            return {"name": "small"}

        async def aforward(self):
            await anyio.sleep(delays.pop())
            return "in time"

    flow, delays = nn.Sequential(nn.Timeout(Model(), 0.2)), [0, 10]
    assert record(flow, fails=TimeoutError).replay(flow, live=["0"]) == "in time"
