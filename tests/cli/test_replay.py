import importlib
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import msgflux as mf

SOURCE = """
import dataclasses
import anyio
import msgflux as mf
import msgflux.nn as nn

reached = []


@dataclasses.dataclass
class Bill:
    total: int


class Prices(nn.Module):
    external = True

    def __init__(self):
        self.inner = nn.Lambda(len)

    def forward(self, item):
        reached.append(item)
        if item == "gone":
            raise LookupError("sold out")
        return self.inner(item)


class Shop(nn.Module):
    def __init__(self, tax=1, clean=str.strip):
        self.clean = clean
        self.prices = nn.Retry(Prices(), attempts=2, backoff=0)
        self.tax = nn.Lambda(lambda price: price // tax)

    def forward(self, *items, password=None) -> Bill:
        return Bill(sum(self.tax(self.prices(self.clean(item))) for item in items))


async def never(item):
    await anyio.sleep_forever()


async def fail(item):
    raise ValueError("no")


async def echo(items):
    return items


def unwrap(bill):
    return bill.total


class Till(nn.Module):
    def __init__(self, prices, times=1):
        self.prices, self.times = prices, times

    def forward(self, item):
        return [self.prices(item) for _ in range(self.times)][-1]


def tills(times=1, step=None):
    shared = nn.Retry(step or Prices())
    return nn.Parallel({"a": Till(shared), "b": Till(shared, times)})


async def asgi(scope, receive, send): pass
def nested(): return tills(step=nn.Sequential(len, abs))
def renested(): return tills(step=nn.Sequential(len, str))
def twice(): return tills(2, nn.Sequential(len, abs))
def batches(): return nn.Parallel({"a": nn.Batch(echo), "b": nn.Retry(nn.Batch(echo)), "c": len})
def halved(): return Shop(tax=2)
def broken(): return Shop(tax=0)
def shouting(): return Shop(clean=str.upper)
def race(): return nn.Race(never, fail, Prices())
def timeout(): return nn.Fallback(nn.Timeout(never, 0.01), Prices())
def fan_out(): return nn.Parallel(never, fail)
def batch(): return nn.Batch(echo)
def unannotated(): return nn.Lambda(unwrap)
def opaque(): return nn.Lambda(lambda item: object())
def longer(): return nn.Sequential(abs, abs)
def interrupted(): raise KeyboardInterrupt
def leaving(): raise SystemExit(0)

shop = Shop()

if __name__ == "__main__":
    with mf.Tape(values=True) as tape:
        shop("tea")
    tape.save("run")
"""


@pytest.fixture
def app(run, monkeypatch):
    """The user's code, in the current folder, which only the command puts on the path."""
    Path("shop_app.py").write_text(SOURCE)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(Path.cwd())
        module = importlib.import_module("shop_app")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield module
    del sys.modules["shop_app"]


def record(module, *args, values=True, redact=None, **kwargs):
    with mf.Tape(values=values, redact=redact) as tape, suppress(Exception):
        module(*args, **kwargs)
    tape.save("run")


@pytest.mark.parametrize("attribute", ["shop", "Shop"])
def test_the_same_outcome_with_no_external_call(run, app, attribute):
    record(app.shop, "tea", "milk")
    assert run("replay", "run", f"shop_app:{attribute}") == (
        0,
        "The outcome is the recorded one: it returned Bill(total=7)\n",
        "",
    )
    assert app.reached == ["tea", "milk"]


def test_a_scripts_tape_replays_in_a_new_process_from_the_current_folder(app):
    subprocess.run([sys.executable, "shop_app.py"], check=True)
    command = [sys.executable, "-P", "-m", "msgflux", "replay", "run", "shop_app:shop"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "The outcome is the recorded one: it returned Bill(total=3)\n"


def test_the_same_failure_is_the_same_outcome(run, app):
    record(app.shop, "gone")
    status, out, _ = run("replay", "run", "shop_app:shop")
    assert status == 0
    assert out.startswith("The outcome is the recorded one: it raised LookupError: sold out\n")
    assert "part at" not in out


def test_another_output_is_traced_to_its_cause(run, app):
    record(app.shop, "milk")
    status, out, _ = run("replay", "run", "shop_app:halved")
    assert status == 1
    assert out.splitlines() == [
        "The outcome differs.",
        "  recorded: returned Bill(total=4)",
        "  replayed: returned Bill(total=2)",
        "They part at tax (lambda)",
        "  output",
        "    recorded: 4",
        "    replayed: 2",
    ]


def test_a_new_failure_comes_with_its_frames(run, app):
    record(app.shop, "tea")
    status, out, _ = run("replay", "run", "shop_app:broken")
    assert status == 1
    assert "replayed: raised ZeroDivisionError" in out
    assert "shop_app.py:" in out


def test_a_fixed_failure_differs(run, app):
    record(app.broken(), "tea")
    status, out, _ = run("replay", "run", "shop_app:shop")
    assert status == 1
    assert "replayed: returned Bill(total=3)" in out


def test_another_way_to_the_same_outcome_is_shown(run, app):
    record(app.shop, "tea")
    app.shop.tax.function = float
    app.shop.register_forward_hook(lambda module, args, kwargs, bill: app.Bill(int(bill.total)))
    status, out, _ = run("replay", "run", "shop_app:shop")
    assert status == 0
    assert "On the way, they part at tax" in out


def test_a_call_that_the_tape_cannot_answer(run, app):
    record(app.shop, "tea")
    status, out, _ = run("replay", "run", "shop_app:shouting")
    assert status == 1
    assert "'prices'" in out
    assert "recorded 'tea', actual 'TEA'" in out


@pytest.mark.parametrize("name", ["race", "timeout", "fan_out", "batch"])
def test_what_a_replay_leaves_out_is_no_difference(run, app, name):
    record(getattr(app, name)(), "tea")
    assert len(mf.Tape.load("run").entries) >= (1 if name == "batch" else 3)
    status, out, _ = run("replay", "run", f"shop_app:{name}")
    assert status == 0
    assert "part at" not in out


@pytest.mark.parametrize("options", [[], ["--entry", "b"]])
def test_batch_steps_run_and_are_no_difference(run, app, options):
    record(app.batches(), "tea")
    status, out, _ = run("replay", "run", "shop_app:batches", *options)
    assert (status, len(out.splitlines())) == (0, 1)


def test_live_makes_the_call_that_the_tape_cannot_answer(run, app):
    record(app.shop, "tea")
    assert (
        "--live 'prices' to really make the call." in run("replay", "run", "shop_app:shouting").out
    )
    assert app.reached == ["tea"]
    status, out, _ = run("replay", "run", "shop_app:shouting", "--live", "prices")
    assert (status, app.reached) == (0, ["tea", "TEA"])
    assert "recorded: 'tea'" in out
    status, _, err = run("replay", "run", "shop_app:shop", "--live", "price")
    assert status == 2
    assert "--live has 'price', which matches no path" in err


@pytest.mark.parametrize("args", ["tills", "nested", "nested --external prices"])
def test_a_shared_module_under_its_other_path_is_no_difference(run, app, args):
    record(getattr(app, args.split()[0])(), "tea")
    assert not mf.Tape.load("run").find("b.*")
    result = run("replay", "--entry", "b", "run", *f"shop_app:{args}".split())
    assert result == (0, "The outcome is the recorded one: it returned 3\n", "")


@pytest.mark.parametrize(
    ("name", "place"), [("renested", "b.prices.1 (str)"), ("twice", "b.prices (Retry)")]
)
def test_a_real_difference_in_a_shared_module_is_found(run, app, name, place):
    record(app.nested(), "tea")
    assert f"part at {place}" in run("replay", "run", f"shop_app:{name}", "--entry", "b").out


def test_one_entry(run, app):
    record(app.shop, "tea", "milk")
    status, out, _ = run("replay", "run", "shop_app:broken", "--entry", "prices", "--nth", "2")
    assert (status, out) == (0, "The outcome is the recorded one: it returned 4\n")
    status, out, _ = run("replay", "run", "shop_app:halved", "--entry", "tax", "--nth", "1")
    assert status == 1
    assert "They part at tax" in out


def test_more_paths_can_be_external(run, app):
    record(app.shop, "tea")
    assert run("replay", "run", "shop_app:broken", "--external", "t*").status == 0


def test_redacted_arguments_need_the_option(run, app):
    record(app.shop, "tea", password="open sesame")
    status, _, err = run("replay", "run", "shop_app:shop")
    assert status == 2
    assert "Pass --allow-redacted" in err
    status, out, _ = run("replay", "run", "shop_app:shop", "--allow-redacted")
    assert status == 0
    assert "part at" not in out


@pytest.mark.parametrize(("name", "keys"), [("Shop", ["total"]), ("opaque", [])])
def test_an_output_that_cannot_be_compared_is_warned_of(run, app, name, keys):
    record(getattr(app, name)(), "tea", redact=mf.Redactor(keys=keys))
    status, _, err = run("replay", "run", f"shop_app:{name}")
    assert status == 0
    assert "not compared" in err


def test_a_class_can_be_named(run, app):
    record(app.unannotated(), app.Bill(3))
    status, _, err = run("replay", "run", "shop_app:unannotated")
    assert status == 2
    assert "--type package.module:Bill" in err
    assert run("replay", "run", "shop_app:unannotated", "--type", "shop_app:Bill").status == 0


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("shop_app", "is not package.module:attribute"),
        ("shop_app.py:shop", "Leave out the .py: shop_app:shop"),
        ("absent:shop", "No module named 'absent'"),
        ("shop_app:absent", "has no attribute 'absent'"),
        ("shop_app:reached", "gives list, not an nn.Module. Name a function that"),
        ("shop_app:Till", "'prices'. Name a function that takes no arguments and builds"),
        ("shop_app:asgi", "Name a function that"),
        ("shop_app:unwrap", "with no arguments"),
        ("shop_app:leaving", "raised SystemExit: 0\n"),
        ("shop_app:race", "from another pipeline"),
        ("shop_app:shop --entry till", "No call is at 'till'. The paths include '', 'prices'"),
        ("shop_app:shop --entry tax", "--nth, from 1 to 2"),
        ("shop_app:shop --entry tax --nth 3", "--nth, from 1 to 2"),
    ],
)
def test_an_error_is_one_line(run, app, args, message):
    record(app.shop, "tea", "milk")
    status, out, err = run("replay", "run", *args.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_tape_without_values_is_refused(run, app):
    record(app.shop, "tea", values=False)
    status, _, err = run("replay", "run", "shop_app:shop")
    assert status == 2
    assert "values=True" in err


def test_a_call_that_only_the_replay_makes_is_named(run, app):
    record(app.nn.Sequential(abs), -1)
    status, out, _ = run("replay", "run", "shop_app:longer")
    assert status == 0
    assert "On the way, they part at 1 (abs)\n  call\n    recorded: not made\n" in out


def test_an_interrupt_ends_with_the_shells_status_for_it(run, app):
    record(app.shop, "tea")
    status, out, err = run("replay", "run", "shop_app:interrupted")
    assert (status, out, err.strip()) == (130, "", "")
