"""The tools of an MCP server, through the official SDK."""

from __future__ import annotations

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Self

from msgflux.agents._signatures import Declared
from msgflux.agents._tools import Tool
from msgflux.errors import ArgumentError, MCPError, MissingDependencyError, ToolError
from msgflux.nn import Module

if TYPE_CHECKING:
    import mcp

_INVALID_PARAMS = -32602


@asynccontextmanager
async def mcp_tools(target: Any) -> AsyncIterator[list[Module]]:
    """Connect to an MCP server, and give its tools for as long as the block lasts.

    ```python
    async with mcp_tools(["python", "server.py"]) as tools:
        await Agent(model, tools=tools).acall("...")
    ```

    The server checks the arguments. A failure that it reports goes to the model. A tool is
    idempotent if its hints say so, or that it only reads. This needs asyncio and `pip install mcp`.

    Args:
        target: A command as a list, to talk to over stdio; an HTTP URL; or anything that
            `mcp.Client` takes, such as `StdioServerParameters` with an environment.

    Raises:
        MCPError: If the server cannot be reached, or the connection breaks.
    """
    client = _client(target)
    failure: Exception | None = None
    try:
        async with AsyncExitStack() as stack:
            connection = _Connection(await stack.enter_async_context(client))
            stack.callback(connection.close)
            tools: list[Module] = [MCPTool(connection, one) async for one in _listed(client)]
            try:
                yield tools
            except Exception as error:
                failure = error  # the SDK's task groups would wrap it in ExceptionGroups
    except Exception as error:
        if failure is None:
            raise _broken("The connection to the MCP server failed", error) from error
    if failure is not None:
        raise failure


def _client(target: Any) -> mcp.Client:
    try:
        from mcp import Client, StdioServerParameters  # late, since it is optional
    except ImportError as error:
        raise MissingDependencyError(
            "mcp_tools needs version 2 of the MCP SDK. Run `pip install --upgrade mcp`.", name="mcp"
        ) from error
    if isinstance(target, list | tuple) and target:
        command, *args = map(str, target)
        return Client(StdioServerParameters(command=command, args=args))
    is_url = isinstance(target, str) and target.lower().startswith(("http://", "https://"))
    if not is_url and (not target or isinstance(target, str | os.PathLike | dict)):
        raise ArgumentError(
            'mcp_tools takes an HTTP URL, or a command as a list: ["python", "server.py"].'
        )
    return Client(target, keep_open_on_network_error=is_url)


async def _listed(client: mcp.Client) -> AsyncIterator[mcp.Tool]:
    cursor, seen = None, set[str | None]()
    while cursor not in seen:
        seen.add(cursor)
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            yield tool
        cursor = page.next_cursor


def _broken(what: str, error: BaseException, in_doubt: bool = False) -> MCPError:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    broken = MCPError(
        f"{what} ({type(error).__name__}: {error}). Check its command or URL, and its own log."
    )
    broken.in_doubt = in_doubt
    return broken


class _Connection:
    """A deep copy shares it. A pickle gets a closed one, which is enough for a replay."""

    def __init__(self, client: mcp.Client | None = None) -> None:
        self._client = client
        self._home = None if client is None else asyncio.get_running_loop()

    def close(self) -> None:
        self._client = self._home = None

    async def call(self, name: str, arguments: dict[str, Any]) -> mcp.types.CallToolResult:
        client, home = self._client, self._home
        if client is None or home is None:
            raise MCPError(
                f"The tool {name!r} has no connection. Use it inside `async with mcp_tools(...)`."
            )
        from mcp import MCPError as Refusal  # late, since it is optional

        try:
            call = client.call_tool(name, arguments)
            if asyncio.get_running_loop() is home:
                return await call
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, home))
        except Exception as error:
            if isinstance(error, Refusal) and error.code == _INVALID_PARAMS:
                raise ToolError(error.message) from error
            what = f"The MCP server did not answer a call of {name!r}"
            raise _broken(what, error, in_doubt=True) from error

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Connection, ()


class MCPTool(Tool):
    """One of a server's tools. It takes keyword arguments, and returns text."""

    external = True

    def __init__(self, connection: _Connection, listed: mcp.Tool) -> None:
        self.name = re.sub(r"[^A-Za-z0-9_-]", "_", listed.name)[:64]  # MCP allows more than models
        self._listed_name = listed.name
        self._connection = connection
        self._declared = Declared(listed.description or "", listed.input_schema)
        hints = listed.annotations
        self.idempotent = bool(hints and (hints.read_only_hint or hints.idempotent_hint))

    async def aforward(self, /, **arguments: Any) -> str:
        result = await self._connection.call(self._listed_name, arguments)
        text = "\n".join(map(_text_of, result.content))
        if not result.content and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error:
            raise ToolError(text)
        return text


def _text_of(block: Any) -> str:
    """A tool's message holds only text, so the model is told what it is missing."""
    if block.type == "resource_link":
        return f"[{block.name}]({block.uri})"
    text = getattr(getattr(block, "resource", block), "text", None)
    return text if isinstance(text, str) else f"[{block.type} left out]"
