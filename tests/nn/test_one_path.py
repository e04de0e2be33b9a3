"""Overrides and mocks run for every caller, whoever is watching."""

import asyncio
import functools
from unittest import mock

import numpy as np
import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, Message, Reply, ToolCall
from msgflux.testing import ScriptedModel
from tests.support.observers import WATCHERS, watched_by
from tests.support.steps import fail


def only(results):
    [result] = results
    return result


def as_tool(step):
    def model(messages):
        if messages[-1].role == "tool":
            return messages[-1].text
        call = ToolCall(id="1", name="tool", arguments='{"user": "guest"}')
        return Reply(message=Message(role="assistant", tool_calls=(call,)))

    return Agent(ScriptedModel(model), tools={"tool": step})


CALLERS = {
    "Sequential": nn.Sequential,
    "Retry": nn.Retry,
    "Fallback": lambda step: nn.Fallback(fail(KeyError), step),
    "Timeout": lambda step: nn.Timeout(step, 60),
    "Limit": lambda step: nn.Limit(step, 1),
    "Race": nn.Race,
    "Parallel": lambda step: nn.Parallel(step) >> only,
    "Map": lambda step: nn.Sequential(lambda user: [user], nn.Map(step), only),
    "Agent": as_tool,
}


@pytest.fixture(params=WATCHERS)
def watched(request, tmp_path):
    with watched_by(request.param, tmp_path):
        yield


def both_ways(module, *args):
    return module(*args), asyncio.run(module.acall(*args))


class Delete(nn.Module):
    def __call__(self, user):
        return super().__call__(user) if user == "admin" else "denied"

    async def acall(self, user):
        return await super().acall(user) if user == "admin" else "denied"

    def forward(self, user: str):
        return "deleted"


@pytest.mark.usefixtures("watched")
@pytest.mark.parametrize("caller", CALLERS)
def test_a_steps_own_call_and_acall_run(caller):
    assert both_ways(CALLERS[caller](Delete()), "guest") == ("denied", "denied")


@pytest.mark.usefixtures("watched")
@pytest.mark.parametrize("method", ["acall", "aforward"])
@pytest.mark.parametrize("caller", CALLERS)
def test_a_mocked_step_does_not_really_run(caller, method):
    def send(user: str):
        sent.append(user)

    sent, step = [], nn.Lambda(send)
    pipeline = CALLERS[caller](step)
    with mock.patch.object(step, method, mock.AsyncMock(return_value="mock")):
        assert asyncio.run(pipeline.acall("guest")) == "mock"
    assert sent == []


def test_every_call_that_an_override_makes_is_in_its_branch():
    class Checked(nn.Sequential):
        async def acall(self, x):
            await check.acall(x)
            return await super().acall(x)

    check = nn.Lambda(bool)
    with mf.Tape() as tape:
        nn.Parallel({"a": Checked(abs)})(-1)
    found = [(entry.name, entry.attributes.get("flow.branch")) for entry in tape.entries]
    assert found == [("Parallel", None), ("bool", "a"), ("Checked", "a"), ("abs", None)]


@pytest.mark.usefixtures("watched")
@pytest.mark.parametrize("wrap", [nn.Sequential, nn.Retry, nn.Lambda, nn.Parallel, nn.Race])
def test_a_plain_caller_gets_the_stop_iteration_that_was_raised(wrap):
    with pytest.raises(StopIteration):
        wrap(next)(iter(()))


@pytest.mark.usefixtures("watched")
def test_watching_neither_adds_to_a_modules_attributes_nor_trips_over_them():
    class Unreadable(dict):
        def items(self):
            raise ConnectionError

    class Own(nn.Module):
        def __init__(self):
            self.first, self.second = nn.Lambda(abs), nn.Sequential(abs)
            self.lazy, self.deep = Unreadable(), functools.reduce(lambda x, _: (x,), range(5000))

        def forward(self):
            return {name: one(-1) if callable(one) else None for name, one in vars(self).items()}

    expected = {"first": 1, "second": 1, "lazy": None, "deep": None}
    assert both_ways(Own()) == (expected, expected)


BUILT_INS = {
    nn.Sequential: [str.upper],
    nn.Retry: [str.upper],
    nn.Fallback: [str.upper],
    nn.Limit: [str.upper, 1],
    nn.Lambda: [str.upper],
    Agent: [ScriptedModel(lambda messages: "A")],
}


@pytest.mark.usefixtures("watched")
@pytest.mark.parametrize("base", BUILT_INS)
def test_a_built_ins_overridden_aforward_serves_plain_calls_too(base):
    class Checks:
        async def aforward(self, text):
            return "checked: " + await super().aforward(text)

    class Mixed(Checks, base):
        pass

    class Own(base):
        async def aforward(self, text):
            return "checked: " + await super().aforward(text)

    class Derived(Own):
        pass

    for cls in (Mixed, Own, Derived):
        assert both_ways(cls(*BUILT_INS[base]), "a") == ("checked: A", "checked: A")


@pytest.mark.parametrize("wrap", [lambda module: module, mf.compile])
def test_that_aforward_may_call_the_built_in_forward(wrap):
    class Shifted(nn.ReLU):
        async def aforward(self, x):
            return self.forward(x) + 1

    outputs = both_ways(wrap(Shifted()), np.array([-1.0, 1.0]))
    assert [output.tolist() for output in outputs] == [[1, 2], [1, 2]]


@pytest.mark.parametrize("base", [nn.Module, nn.Sequential])
def test_a_users_inherited_forward_still_serves_plain_calls(base):
    class Plain(base):
        def forward(self):
            return "plain"

    class Twin(Plain):
        async def aforward(self):
            return "async"

    assert both_ways(Twin()) == ("plain", "async")
