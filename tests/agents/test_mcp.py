import asyncio
import copy
import os
import pickle
import sys
from pathlib import Path

import pytest

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, ToolDenied, mcp_tools
from msgflux.errors import ArgumentError, MCPError, MissingDependencyError
from msgflux.testing import ScriptedModel

pytestmark = pytest.mark.asyncio

SERVER = [sys.executable, Path(__file__).parents[1] / "support" / "mcp_server.py"]
call = ScriptedModel.tool_call


async def test_an_agent_lists_and_calls_the_tools_of_a_real_server():
    def deny(tool, args, kwargs):
        raise ToolDenied("Not today.")

    calls = [
        call("add", a=1, b=2),
        call("add", a=1, b=None),
        call("add", a="one"),
        call("orders_find", order="A7"),
        call("photo"),
        call("crash"),
    ]
    model = ScriptedModel([calls, "Done."])
    async with mcp_tools(SERVER) as tools:
        agent = Agent(model, tools=tools)
        agent.tools["crash"].register_forward_pre_hook(deny)
        with mf.Tape(values=True) as tape:
            assert await agent.acall("Go.") == "Done."

    specs = {spec.name: spec for spec in model.requests[0]["tools"]}
    assert list(specs) == ["add", "orders_find", "photo", "pid", "crash"]
    assert specs["add"].description == "Add two numbers."
    assert specs["add"].parameters["required"] == ["a"]
    three, default, invalid, missing, photo, denied = (
        message.text for message in model.requests[1]["messages"][2:]
    )
    assert (three, default, photo) == ("3", "11", "[image left out]")
    assert invalid.startswith("Error: ")
    assert missing.startswith("Error: ")
    assert "there is no order A7" in missing
    assert "Not today." in denied
    assert await tape.areplay(agent) == "Done."  # though the server has gone


async def test_a_tool_is_an_effect_unless_its_hints_say_otherwise():
    async with mcp_tools(SERVER) as tools:
        assert [tool.name for tool in tools if tool.idempotent] == ["add", "orders_find"]
        with pytest.raises(MCPError) as raised:
            await nn.Retry(tools[-1]).acall()
    assert "crash may have had its effect" in raised.value.__notes__[0]


async def test_a_tool_serves_copies_wrappers_and_threads_until_its_block_ends():
    async with mcp_tools(SERVER) as (add, _, _, pid, _):
        process = int(await pid.acall())
        assert await copy.deepcopy(add).acall(a=1) == "11"
        assert await asyncio.to_thread(add, a=2) == "12"
        model = ScriptedModel([call("sum", a=3), lambda messages: messages[-1].text])
        assert await Agent(model, tools={"sum": nn.Timeout(add, 60)}).acall("Go.") == "13"
        with pytest.raises(MCPError, match="inside `async with mcp_tools"):
            await pickle.loads(pickle.dumps(add)).acall(a=1)
    with pytest.raises(MCPError, match="inside `async with mcp_tools"):
        await add.acall(a=1)
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)


async def test_a_server_that_dies_ends_the_run_with_an_error_in_no_group():
    with pytest.raises(MCPError, match="did not answer a call of 'crash'"):
        async with mcp_tools(SERVER) as tools:
            await Agent(ScriptedModel([call("crash")]), tools=tools).acall("Go.")


@pytest.mark.parametrize("command", [["./no-such-program"], [sys.executable, "-c", "pass"]])
async def test_a_command_that_is_no_server_is_reported(command):
    with pytest.raises(MCPError, match="Check its command or URL"):
        async with mcp_tools(command):
            pass


@pytest.mark.parametrize("target", ["python server.py", Path("server.py"), [], None])
async def test_a_target_of_the_wrong_form_is_refused(target):
    with pytest.raises(ArgumentError, match="a command as a list"):
        async with mcp_tools(target):
            pass


async def test_a_missing_sdk_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(MissingDependencyError, match="pip install --upgrade mcp"):
        async with mcp_tools(SERVER):
            pass
