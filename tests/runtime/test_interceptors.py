"""The chain that replay is built on."""

import anyio
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.runtime.internal import Interceptor, intercepting
from tests.support import Witness

pytestmark = pytest.mark.anyio


class Around(Interceptor):
    """Waits before and after each call, and notes both."""

    def __init__(self, name, notes):
        self.name, self.notes = name, notes

    async def intercept(self, call, proceed, mode):
        await mode.settle(anyio.sleep(0), self.name)
        self.notes.append(f"{self.name} before")
        output = await proceed()
        await mode.settle(anyio.sleep(0), self.name)
        self.notes.append(f"{self.name} after")
        return output


class Answering(Interceptor):
    def __init__(self, answer):
        self.answer = answer

    async def intercept(self, call, proceed, mode):
        return self.answer(call) if call.module.external else await proceed()


def noting(notes):
    step = nn.Lambda(lambda: notes.append("body"), external=True)
    step.register_forward_pre_hook(lambda *_: notes.append("hook"))
    return step


ORDER = ["outer before", "inner before", "hook", "body", "inner after", "outer after"]


async def test_the_first_to_be_entered_is_outermost_and_all_are_around_the_hooks():
    notes = []
    with intercepting(Around("outer", notes)), intercepting(Around("inner", notes)):
        await noting(notes).acall()
    assert notes == ORDER


def test_they_may_wait_around_a_plain_call_too():
    notes = []
    with intercepting(Around("outer", notes)), intercepting(Around("inner", notes)):
        noting(notes)()
    assert notes == ORDER


async def test_an_answer_takes_the_place_of_the_hooks_the_body_and_inner_interceptors():
    notes = []
    with intercepting(Answering(lambda call: "answer")), intercepting(Around("inner", notes)):
        assert await noting(notes).acall() == "answer"
    assert notes == []


async def test_an_error_reaches_the_caller_and_observers_see_it():
    witness = Witness()
    with (
        mf.ExecutionContext(hooks=[witness]),
        intercepting(Answering(lambda call: 1 / 0)),
        pytest.raises(ZeroDivisionError) as raised,
    ):
        await noting([]).acall()
    assert [call.error for call in witness.ended] == [raised.value]


async def test_keys_tell_branches_and_items_apart_and_ignore_wrappers_and_attempts():
    async def keys(wrap):
        step = nn.Lambda(str, external=True)
        pipeline = wrap(nn.Map(wrap(nn.Parallel(wrap(step), wrap(step)))))
        with intercepting(Answering(lambda call: call.key)):
            return await pipeline.acall("aa")

    bare = await keys(lambda step: step)
    assert len({key for pair in bare for key in pair}) == 4
    assert await keys(lambda step: nn.Retry(nn.Timeout(step, 60))) == bare
