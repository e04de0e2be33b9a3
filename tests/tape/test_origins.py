"""Where an error began, whatever a tape kept of it."""

import asyncio
import json
import operator
from contextlib import contextmanager, suppress

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.views.internal import origins

KEYED = ("key", "decisions", "position", "external", "after_failure", "key_seed", "outlived")


@pytest.fixture(params=["values", "live", "no messages", "version 1"])
def began(request, tmp_path):
    """Runs a function that fails, and gives the entry in which the first call's error began."""

    def began(run):
        with mf.Tape(values=request.param == "values") as tape, pytest.raises(Exception):  # noqa: B017, PT011
            run()
        if request.param != "live":
            tape.save(path := tmp_path / "tape.jsonl")
            if request.param == "version 1":
                header, *lines = map(json.loads, path.read_text().splitlines())
                lines = [{k: v for k, v in line.items() if k not in KEYED} for line in lines]
                path.write_text(
                    "".join(f"{json.dumps(x)}\n" for x in [header | {"version": 1}, *lines])
                )
            tape = mf.Tape.load(path)
        found = origins(tape.entries)
        assert set(found) == {entry.id for entry in tape.entries if entry.status == "error"}
        return found[tape.entries[0].id]

    return began


def fail(*_):
    raise KeyError("card")


def deeply(function, depth=15):
    return deeply(function, depth - 1) if depth else function()


def in_order(*order):
    """A step that fails alike for each of its items, once all have begun, in this order."""
    ended = {item: anyio.Event() for item in order}

    async def step(item):
        with anyio.CancelScope(shield=True):
            await anyio.sleep(0.005)
            if at := order.index(item):
                await ended[order[at - 1]].wait()
            ended[item].set()
            with mf.traced(f"item {item}"):
                fail()

    return step


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 0, 1)])
def test_of_equal_errors_in_a_map_it_is_the_one_that_was_raised(began, order):
    assert began(lambda: nn.Map(in_order(*order))(range(3))).name == f"item {order[0]}"


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_of_tasks_that_failed_together_it_is_the_first(began, order):
    async def gather():
        step = nn.Lambda(in_order(*order))
        with mf.traced("all"):
            tasks = [asyncio.create_task(step.acall(item)) for item in range(3)]
            try:
                await asyncio.gather(*tasks)
            finally:
                await asyncio.wait(tasks)

    assert began(lambda: asyncio.run(gather())).name == f"item {order[0]}"


def test_it_is_the_last_attempt_of_a_retry(began):
    assert began(nn.Retry(fail, attempts=3, backoff=0)).attributes["flow.attempt"] == 3


def test_it_is_the_last_branch_of_a_fallback(began):
    assert began(nn.Fallback(fail, fail)).attributes["flow.branch"] == 1


def test_it_is_the_timeout_that_expired(began):
    assert began(nn.Timeout(nn.Timeout(anyio.sleep_forever, 0.01), 20)).attributes["flow.expired"]


@pytest.mark.parametrize("depth", [0, 15])
def test_a_caller_that_raises_its_own_error_is_where_that_began(began, depth):
    def caller():
        with suppress(KeyError):
            nn.Lambda(lambda: deeply(fail, depth))()
        raise KeyError("card")

    assert began(nn.Sequential(caller)).name == "caller"


def test_so_is_one_that_fails_on_the_same_line_as_its_child(began):
    def caller():
        with suppress(KeyError):
            nn.Lambda(lambda: fail())()
        fail()

    assert began(nn.Lambda(caller)).name == "caller"


def test_so_is_a_module_that_catches_its_own_kind(began):
    class Search(nn.Module):
        def forward(self, depth):
            with suppress(KeyError):
                depth and self(depth - 1)
            raise KeyError("card")

    assert began(lambda: Search()(2)).parent_id is None


@pytest.mark.parametrize(("inside", "outside"), [(0, 0), (15, 0), (0, 15), (7, 7)])
def test_an_error_that_is_raised_again_began_in_the_child(began, inside, outside):
    def child():
        deeply(fail, inside)

    def caller():
        try:
            deeply(nn.Lambda(child), outside)
        except KeyError as error:
            nn.Lambda(abs)(1)
            raise error

    assert began(nn.Sequential(nn.Sequential(caller))).name == "child"


def test_a_block_inside_a_context_manager_is_followed(began):
    @contextmanager
    def stage(name):
        with mf.traced(name):
            yield

    def run():
        with stage("outer"), mf.traced("middle"), stage("inner"):
            fail()

    assert began(run).name == "inner"


def test_values_tell_a_wrapped_error_that_has_no_frames():
    def caller():
        try:
            nn.Lambda(operator.getitem)({}, "card")
        except KeyError:
            raise KeyError("card") from None

    with mf.Tape(values=True) as tape, suppress(KeyError):
        nn.Lambda(caller)()
    assert list(origins(tape.entries).values()) == list(tape.entries)


def test_show_has_the_message_of_each_error_once():
    def caller():
        with suppress(KeyError):
            nn.Lambda(fail)()
        raise KeyError("card")

    with mf.Tape() as tape, suppress(KeyError):
        nn.Sequential(caller)()
    errors = [line.partition("✗ ")[2] for line in str(tape).splitlines()[1:]]
    assert errors == ["KeyError", "KeyError: 'card'", "KeyError: 'card'"]


def test_show_never_hides_the_call_in_which_the_error_began():
    with mf.Tape() as tape, suppress(KeyError):
        nn.Retry(fail, attempts=60, backoff=0)()
    assert "attempt=60  ✗ KeyError: 'card'" in str(tape)
