from __future__ import annotations

import datetime as dt
import enum
import functools
import json
import threading
from collections import ChainMap
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import anyio
import httpx
import jsonschema
import numpy as np
import pytest
from pydantic import BaseModel, Field

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, ToolCall, ToolDenied, ToolError
from msgflux.errors import ArgumentError, UsageError
from msgflux.testing import ScriptedModel

if TYPE_CHECKING:
    from decimal import Decimal

call = ScriptedModel.tool_call


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Address(BaseModel):
    city: str
    floor: int = 0


@dataclass
class Parcel:
    to: list[Address]
    day: dt.date


def ship(parcel: Parcel, speed: Speed = Speed.SLOW, copies: int | None = 1) -> Decimal:
    """Send a parcel.

    It leaves today.

    Args:
        parcel: What to send.
        speed: How soon.

    Returns:
        The price.
    """
    return repr((parcel, speed, copies))


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def aadd(a: int, b: int) -> int:
    return a + b


def agent_for(tools, *calls):
    """Its output is the list of what the model was told."""

    def report(messages):
        return {"value": [message.text for message in messages if message.role == "tool"]}

    return Agent(ScriptedModel([list(calls), report]), tools=tools, output_type=list[str])


def told(tools, *calls):
    return agent_for(tools, *calls)("Go.")


def spec_of(tool):
    (member,) = agent_for([tool]).tools.values()
    return member.spec


def test_the_schema_comes_from_the_signature_and_the_docstring():
    spec = spec_of(ship)
    assert (spec.name, spec.description) == ("ship", "Send a parcel.\n\nIt leaves today.")
    jsonschema.Draft202012Validator.check_schema(spec.parameters)
    assert spec.parameters["required"] == ["parcel"]
    assert spec.parameters["properties"]["speed"] == {
        "$ref": "#/$defs/Speed",
        "default": "slow",
        "description": "How soon.",
    }
    assert spec.parameters["$defs"]["Address"]["required"] == ["city"]


@pytest.mark.parametrize(
    "text",
    ["Find.\n\n:param q: The query.", "Find.\n\nParameters\n----------\nq : str\n    The query."],
)
def test_other_styles_of_docstring_are_read(text):
    def find(q: str): ...

    find.__doc__ = text
    spec = spec_of(find)
    assert spec.description == "Find."
    assert spec.parameters["properties"]["q"]["description"] == "The query."


def test_arguments_arrive_typed_and_a_null_that_does_not_fit_is_the_default_at_any_depth():
    parcel = {"to": [{"city": "Oslo", "floor": None}], "day": "2030-01-02"}
    expected = (Parcel([Address(city="Oslo")], dt.date(2030, 1, 2)), Speed.SLOW, None)
    assert told([ship], call("ship", parcel=parcel, speed=None, copies=None)) == [repr(expected)]


@pytest.mark.parametrize(
    ("kind", "given"),
    [(int | None, None), (Literal[5, None], None), (int, 5), (Literal[5, "all"], 5)],
)
def test_a_null_is_kept_only_where_the_type_allows_it(kind, given):
    def search(limit=5):
        return repr(limit)

    search.__annotations__ = {"limit": kind}
    assert told([search], call("search", limit=None), call("search")) == [repr(given), "5"]


def test_any_name_and_kind_of_parameter_will_do():
    def odd(
        first: int,
        /,
        schema: Annotated[int, Field(gt=0, description="Own.")],
        _id: int = Field(default=7),
        *,
        model_config: int | None,
        self=None,
    ):
        return [first, schema, _id, model_config, self]

    assert spec_of(odd).parameters["properties"]["schema"]["description"] == "Own."
    good, bad = told(
        [odd],
        call("odd", first=1, schema=2, model_config=None, self="x"),
        call("odd", first=1, schema=0, model_config=3),
    )
    assert json.loads(good) == [1, 2, 7, None, "x"]
    assert "schema: Input should be greater than 0" in bad


def test_what_a_partial_binds_is_out_of_the_models_reach():
    tool = functools.partial(add, b=5)
    assert list(spec_of(tool).parameters["properties"]) == ["a"]
    assert spec_of(tool).description == "Add two numbers."
    good, bad = told([tool], call("add", a=1), call("add", a=1, b=9))
    assert good == "6"
    assert "b: Extra inputs are not permitted" in bad


class Adder:
    async def __call__(self, a: int, b: int):
        return a + b


class AddModule(nn.Module):
    """Adds."""

    async def aforward(self, a: int, b: int):
        return a + b


KINDS = {
    "plain": add,
    "async": aadd,
    "lambda": lambda a, b: aadd(a, b),
    "partial": functools.partial(aadd, b=2),
    "object": Adder(),
    "method": Adder().__call__,
    "decorated": functools.cache(add),
    "module": AddModule(),
    "acall": AddModule().acall,
    "wrapped": nn.Retry(nn.Timeout(add, 60)),
    "chain": nn.Lambda(add) >> str,
    "fallback": nn.Fallback(add, aadd),
}


@pytest.mark.anyio
@pytest.mark.parametrize("kind", KINDS)
async def test_every_kind_of_callable_is_a_tool(kind):
    request = call("sum", a=1) if kind == "partial" else call("sum", a=1, b=2)
    assert await agent_for({"sum": KINDS[kind]}, request).acall("Go.") == ["3"]
    assert await anyio.to_thread.run_sync(told, {"sum": KINDS[kind]}, request) == ["3"]


def test_a_wrapped_tool_keeps_its_name_and_description():
    assert spec_of(nn.Retry(nn.Timeout(add, 60))) == spec_of(add)
    spec = spec_of(nn.Retry(AddModule()))
    assert (spec.name, spec.description) == ("AddModule", "Adds.")


@pytest.mark.parametrize(
    ("result", "text"),
    [
        (Address(city="Tromsø"), '{"city":"Tromsø","floor":0}'),
        ({"tags": {"b", "c", "a"}}, '{"tags":["a","b","c"]}'),
        ([np.arange(2), np.float32(0.5), mf.tensor([1.0])], "[[0,1],0.5,[1.0]]"),
    ],
)
def test_a_result_is_sent_as_json(result, text):
    assert told({"get": lambda: result}, call("get")) == [text]


def test_a_result_without_a_json_form_is_refused():
    with pytest.raises(UsageError, match="'get' returned a object that cannot be written"):
        told({"get": lambda: object()}, call("get"))


@pytest.mark.anyio
async def test_one_turns_tools_run_at_once_and_answer_in_order():
    barrier, second_ended = threading.Barrier(2, timeout=20), threading.Event()

    def meet(who: str):
        barrier.wait()
        second_ended.wait(20) if who == "first" else second_ended.set()
        return who

    calls = call("meet", who="first"), call("meet", who="second")
    assert await agent_for([meet], *calls).acall("Go.") == ["first", "second"]
    assert await anyio.to_thread.run_sync(told, [meet], *calls) == ["first", "second"]


@pytest.mark.anyio
async def test_a_tools_exception_cancels_the_others_and_comes_out_as_itself():
    async def wait():
        await anyio.sleep_forever()

    agent = agent_for({"wait": wait, "fail": lambda: {}["key"]}, call("wait"), call("fail"))
    with mf.Tape(values=True) as tape, pytest.raises(KeyError):
        await agent.acall("Go.")
    statuses = {entry.name: entry.status for entry in tape.find("tools.*")}
    assert statuses == {"wait": "cancelled", "fail": "error"}
    with pytest.raises(KeyError):
        await tape.areplay(agent)


def test_a_tool_error_goes_to_the_model():
    def find():
        raise ToolError("No such order.")

    assert told([find], call("find")) == ["Error: No such order."]


def test_a_pre_hook_approves_each_call():
    paid = []

    def refund(amount: int = 500):
        paid.append(amount)
        return "paid"

    async def approve(tool, args, kwargs):
        if kwargs["amount"] > 100:
            raise ToolDenied("Ask a manager.")

    agent = agent_for([refund], call("refund", amount=5), call("refund"))
    agent.get_submodule("tools.refund").register_forward_pre_hook(approve)
    assert agent("Go.") == ["paid", "Error: this call of refund was denied. Ask a manager."]
    assert paid == [5]


class Score(nn.Module):
    def __init__(self):
        self.weight = nn.Parameter(np.array(2.0))

    def forward(self, x: float):
        return self.weight * x


def test_a_module_keeps_its_hooks_and_parameters_and_gains_none():
    score = Score()
    score.register_forward_hook(lambda module, args, kwargs, output: output + 1)
    agent = agent_for([score], call("Score", x=3))
    agent.tools["Score"].register_forward_pre_hook(lambda *_: ((), {"x": 10}))
    assert list(agent.state_dict()) == ["tools.Score.weight"]
    assert agent("Go.") == ["21.0"]
    assert score(x=3).item() == 7
    assert not agent.tools["Score"].external


def test_an_agent_is_a_tool():
    inner = Agent(ScriptedModel(lambda m: m[-1].text.upper()), name="shout", description="Shouts.")
    spec = spec_of(inner)
    assert (spec.name, spec.description) == ("shout", "Shouts.")
    assert list(spec.parameters["properties"]) == ["prompt"]
    assert told([inner], call("shout", prompt="hello")) == ["HELLO"]


def test_tools_may_be_added_and_wrapped_later():
    agent = agent_for([add], call("add", a=1, b=2), call("aadd", a=3, b=4))
    agent.tools["add"] = nn.Timeout(agent.tools["add"], 60)
    agent.tools["aadd"] = aadd
    assert agent("Go.") == ["3", "7"]


def opaque(lock: threading.Event): ...
def unresolved(price: Decimal): ...
def nameless(*args, **kwargs): ...


@pytest.mark.parametrize(
    ("tools", "error", "match"),
    [
        (add, UsageError, r"tools=\[...\]"),
        (["add"], UsageError, "a function or a module, not str"),
        ([[add]], UsageError, r"write \*tools"),
        ([AddModule], UsageError, "an instance, not a class"),
        ([add, add], ArgumentError, "Two tools are called 'add'"),
        ({"a.b": add}, ArgumentError, "not 'a.b'"),
        (
            [opaque],
            UsageError,
            "parameter 'lock' of the tool 'opaque'.*mf.dependency.*deps=.*mf.metadata",
        ),
        ([unresolved], UsageError, "'price' in the tool 'unresolved' cannot be found"),
        ([nameless], UsageError, "does not name its parameters"),
    ],
)
def test_a_bad_tool_is_refused_at_once(tools, error, match):
    with pytest.raises(error, match=match):
        agent_for(tools)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [('{"x": NaN}', "NaN is not allowed"), ("[" * 100_000, "not valid JSON"), (" ", "[1,null]")],
    ids=["nan", "deep", "blank"],
)
def test_arguments_must_be_plain_json_or_nothing(arguments, told):
    def pair(x: float = 1):
        return [x, None]

    asked = ToolCall(id="a", name="pair", arguments=arguments)
    model = ScriptedModel([asked, lambda messages: messages[-1].text])
    assert told in Agent(model, tools=[pair])("Go.")


def test_a_response_is_sent_as_its_body_and_any_mapping_as_an_object():
    tools = {"page": lambda: httpx.Response(200, text="body"), "view": lambda: ChainMap({"a": 1})}
    model = ScriptedModel([[call("page"), call("view")], "Done."])
    Agent(model, tools=tools)("Go.")
    assert [message.text for message in model.requests[1]["messages"][2:]] == ["body", '{"a":1}']
