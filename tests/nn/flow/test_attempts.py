"""`Retry`, `Fallback` and `Timeout`."""

import itertools
import threading

import anyio
import pytest
import trio.testing

import msgflux as mf
import msgflux.nn as nn
from msgflux.errors import DeadlineError, EventLoopError
from tests.support import Witness, until
from tests.support.steps import Flaky, Hang, fail, rows

pytestmark = pytest.mark.anyio


def error_with(**attributes):
    error = ConnectionError()
    vars(error).update(attributes)
    return error


async def test_every_attempt_is_on_the_tape():
    with mf.Tape() as tape:
        assert await nn.Sequential(nn.Retry(Flaky(OSError(), OSError()), backoff=0)).acall(1) == 1
    assert rows(tape)[1:] == [
        ("0", "Retry", "ok"),
        *[("0", "Flaky", "error")] * 2,
        ("0", "Flaky", "ok"),
    ]
    assert [entry.attributes["flow.attempt"] for entry in tape.entries[2:]] == [1, 2, 3]


@pytest.mark.parametrize(
    ("errors", "calls"),
    [
        ([OSError(), OSError(), OSError()], 3),
        ([KeyError()], 1),
        ([OSError(), error_with(retryable=False)], 2),
    ],
)
async def test_when_retrying_stops(errors, calls):
    step = Flaky(*errors)
    with pytest.raises(Exception) as raised:  # noqa: PT011 - its identity is checked
        await nn.Retry(step, on=OSError, backoff=0).acall()
    assert (raised.value, step.calls) == (errors[-1], calls)


def test_pauses_double_with_jitter_and_honour_retry_after():
    times, step = [], Flaky(OSError(), OSError(), OSError(), error_with(retry_after=60))
    step.register_forward_pre_hook(lambda *_: times.append(trio.current_time()))
    trio.run(nn.Retry(step, 5, backoff=1).acall, clock=trio.testing.MockClock(autojump_threshold=0))
    *pauses, asked = (b - a for a, b in itertools.pairwise(times))
    shares = [pause / base for pause, base in zip(pauses, [1, 2, 4], strict=True)]
    assert all(0.5 <= share <= 1.5 for share in shares)
    assert len(set(shares)) == 3
    assert asked == pytest.approx(60)


async def test_retry_gives_up_rather_than_wait_more_than_a_minute():
    step = Flaky(error_with(retry_after=61))
    with pytest.raises(ConnectionError):
        await nn.Retry(step).acall()
    assert step.calls == 1


async def test_retry_sees_the_error_of_a_parallel_branch():
    retry = nn.Retry(nn.Parallel(abs, Flaky(ConnectionError())), on=ConnectionError, backoff=0)
    assert await retry.acall(-1) == (1, -1)


@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.parametrize("during", ["attempt", "backoff"])
async def test_a_cancellation_is_not_retried(during, in_thread):
    step, witness = Hang() if during == "attempt" else Flaky(OSError()), Witness()
    retry = nn.Retry(nn.Fallback(step, on=BaseException), on=BaseException, backoff=60)
    with mf.ExecutionContext(hooks=[witness]):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon((nn.Lambda(lambda: retry()) if in_thread else retry).acall)
            await until(lambda: step.started if during == "attempt" else len(witness.ended) == 2)
            tasks.cancel_scope.cancel()
    await until(witness.balanced)
    assert [call.status for call in witness.ended if call.module is retry] == ["cancelled"]
    assert sum(call.module is step for call in witness.begun) == 1


def test_plain_calls_stay_on_the_callers_thread():
    step = nn.Sequential(Flaky(OSError()), lambda _: threading.current_thread())
    flow = nn.Limit(nn.Fallback(fail(KeyError), nn.Retry(step, backoff=0.001)), per_second=100)
    assert [flow(0), flow(0)] == [threading.current_thread()] * 2


async def test_a_plain_retry_will_not_sleep_on_a_loop():
    with pytest.raises(EventLoopError, match=r"between attempts.*acall"):
        nn.Retry(Flaky(OSError()))()


async def test_fallback_goes_on_only_after_the_given_errors():
    assert await nn.Fallback(fail(KeyError), abs, str).acall(-1) == 1
    with pytest.raises(ValueError, match="second") as raised:
        await nn.Fallback(fail(KeyError, 1), fail(ValueError, "second"), abs, on=KeyError).acall(0)
    assert raised.value.__notes__ == ["The branch 0 also failed: KeyError: 1"]


async def test_an_expired_timeout_names_its_step():
    with mf.Tape() as tape, pytest.raises(TimeoutError, match=r"Hang took more than 0\.01 s"):
        await nn.Timeout(nn.Retry(Hang()), 0.01).acall()
    assert rows(tape) == [
        ("", "Timeout", "error"),
        ("", "Retry", "cancelled"),
        ("", "Hang", "cancelled"),
    ]


async def test_only_its_own_expiry_becomes_a_timeouts_error():
    with pytest.raises(TimeoutError) as raised:
        await nn.Timeout(fail(TimeoutError), 60).acall()
    assert not isinstance(raised.value, DeadlineError)
    with mf.Tape() as tape, pytest.raises(DeadlineError, match=r"0\.01 s"):
        await nn.Timeout(nn.Timeout(Hang(), 60), 0.01).acall()
    assert [entry.status for entry in tape.entries] == ["error", "cancelled", "cancelled"]


def test_a_timeout_does_not_wait_for_a_blocking_forward():
    release = threading.Event()
    with pytest.raises(DeadlineError):
        nn.Timeout(release.wait, 0.01)()
    release.set()
