import asyncio
import copy
import os
import pickle
import sys
from pathlib import Path

import mcp
import pytest
from mcp.server import Server
from mcp.server.mcpserver import MCPServer

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, ToolDenied, mcp_tools
from msgflux.errors import ArgumentError, MCPError, MissingDependencyError
from msgflux.testing import ScriptedModel
from tests.support import model_server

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


def serving(schemas, answer=lambda params: {"content": [{"type": "text", "text": params.name}]}):
    """A server in this process. It never answers a call for which `answer` gives `None`."""

    async def listing(context, params):
        tools = [mcp.Tool(name=name, input_schema=one) for name, one in schemas.items()]
        return mcp.types.ListToolsResult(tools=tools)

    async def calling(context, params):
        if (result := answer(params)) is None:
            await asyncio.Event().wait()
        return mcp.types.CallToolResult.model_validate(result)

    return Server("harbour", on_list_tools=listing, on_call_tool=calling)


BERTHS = {"berths": {"type": "object"}}


async def test_a_configured_client_is_opened_and_closed():
    client = mcp.Client(serving(BERTHS), read_timeout_seconds=50)
    async with mcp_tools(client) as [berths]:
        assert await berths.acall() == "berths"
        assert client.read_timeout_seconds == 50
    with pytest.raises(RuntimeError, match="context manager"):
        await client.list_tools()


async def test_an_open_client_is_left_open():
    async with mcp.Client(serving(BERTHS)) as client:
        async with mcp_tools(client) as [berths]:
            assert await berths.acall() == "berths"
        assert (await client.call_tool("berths")).content[0].text == "berths"


async def test_there_is_a_timeout_by_default():
    client = mcp.Client(serving(BERTHS))
    async with mcp_tools(client):
        assert client.read_timeout_seconds == 300


async def test_a_call_that_is_not_answered_in_time_is_in_doubt():
    server = serving(BERTHS, lambda params: None)
    async with mcp.Client(server) as client, mcp_tools(client, timeout=0.5) as [berths]:
        with pytest.raises(MCPError, match=r"timed out.*raise timeout=") as raised:
            await berths.acall()
    assert raised.value.in_doubt


async def test_a_command_that_stays_silent_is_given_up():
    silent = mcp.StdioServerParameters(
        command=sys.executable, args=["-c", "import sys; sys.stdin.read()"]
    )
    with pytest.raises(MCPError, match="timed out") as raised:
        async with mcp_tools(mcp.Client(silent, mode="legacy"), timeout=0.1):
            pass
    assert not raised.value.in_doubt


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_server_without_tools_gives_none(mode):
    async with mcp_tools(mcp.Client(Server("only-resources"), mode=mode)) as tools:
        assert tools == []


async def test_names_stay_distinct_in_any_order():
    listed = ["a.b", "a_b", "a/b", "c.d", "x" * 64 + "1", "x" * 64 + "2"]
    found = []
    for order in (listed, listed[::-1]):
        async with mcp_tools(serving(dict.fromkeys(order, BERTHS["berths"]))) as tools:
            Agent(ScriptedModel([]), tools=tools)
            found.append({await tool.acall(): tool.name for tool in tools})
    assert found[0] == found[1]
    assert len(set(found[0].values())) == len(listed)
    assert (found[0]["a_b"], found[0]["c.d"]) == ("a_b", "c_d")


async def test_the_model_can_leave_out_an_optional_list():
    properties = {"id": {"type": "string"}, "tags": {"type": "array", "items": {"type": "string"}}}
    schemas = {"edit": {"type": "object", "properties": properties, "required": ["id"]}}
    received = []
    server = serving(schemas, lambda params: received.append(params.arguments) or {"content": []})
    with model_server.ModelServer() as provider:
        edits = [model_server.call("edit", '{"id": "a", "tags": null}')]
        edits.append(model_server.call("edit", '{"id": "a", "tags": []}'))
        provider.script(*(model_server.says(calls=[one]) for one in edits), "Done.")
        async with mcp_tools(server) as tools, provider.model() as model:
            await Agent(model, tools=tools).acall("Go.")
    shown = provider.bodies[0]["tools"][0]["function"]["parameters"]
    assert {"type": "null"} in shown["properties"]["tags"]["anyOf"]
    assert received == [{"id": "a"}, {"id": "a", "tags": []}]


@pytest.mark.parametrize(
    ("texts", "told"),
    [
        (["1 berth"], '1 berth\n{"id": "B17"}'),
        ([], '{"id": "B17"}'),
        (["1 berth", '{ "id":"B17" }'], '1 berth\n{ "id":"B17" }'),
    ],
)
async def test_structured_content_reaches_the_model_once(texts, told):
    content = [{"type": "text", "text": text} for text in texts]
    result = {"content": content, "structuredContent": {"id": "B17"}}
    async with mcp_tools(serving(BERTHS, lambda params: result)) as [berths]:
        assert await berths.acall() == told


async def test_what_the_sdk_gives_in_both_forms_is_not_repeated():
    server = MCPServer("harbour", log_level="CRITICAL")

    @server.tool()
    def one() -> str:
        return "17"

    @server.tool()
    def several() -> list[str]:
        return ["B17", "B18"]

    async with mcp_tools(server) as tools:
        assert [await tool.acall() for tool in tools] == ["17", "B17\nB18"]
