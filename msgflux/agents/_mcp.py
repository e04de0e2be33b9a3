"""The tools of an MCP server, through the official SDK."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, Self

from msgflux.agents._mcp_results import result_text
from msgflux.agents._signatures import Declared
from msgflux.agents._tools import Tool
from msgflux.basics.internal import positive
from msgflux.errors import ArgumentError, MCPError, MissingDependencyError, ToolError
from msgflux.nn import Module

if TYPE_CHECKING:
    import mcp

_METHOD_NOT_FOUND = -32601
_INVALID_PARAMS = -32602
_LONGEST_NAME = 64


@asynccontextmanager
async def mcp_tools(target: Any, *, timeout: float | None = 300) -> AsyncIterator[list[Module]]:
    """Connect to an MCP server, and give its tools for as long as the block lasts.

    ```python
    async with mcp_tools(["python", "server.py"]) as tools:
        await Agent(model, tools=tools).acall("...")
    ```

    The server checks the arguments. A failure that it reports goes to the model. A tool is
    idempotent if its hints say so, or that it only reads. This needs asyncio and `pip install mcp`.

    Args:
        target: A command as a list, to talk to over stdio; an HTTP URL; an `mcp.Client`, such as
            one with `auth=`; or anything that `mcp.Client` takes, such as `StdioServerParameters`
            with an environment. A client that is already open is left open.
        timeout: Seconds to wait for each answer, unless the client has its own
            `read_timeout_seconds`. `None` for no deadline.

    Raises:
        MCPError: If the server cannot be reached, does not answer in time, or goes away.
    """
    client = _client(target)
    seconds = client.read_timeout_seconds
    if seconds is None and timeout is not None:
        seconds = positive("timeout", timeout)
    failure: Exception | None = None
    try:
        async with AsyncExitStack() as stack:
            if not _is_open(client):
                client.read_timeout_seconds = seconds  # for the handshake
                await stack.enter_async_context(client)
            connection = _Connection(client, seconds)
            stack.callback(connection.close)
            async with asyncio.timeout(seconds):
                listed = {one.name: one async for one in _listed(client)}
            names = _names_for_models(listed)
            tools: list[Module] = [MCPTool(connection, listed[one], names[one]) for one in listed]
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
    if isinstance(target, Client):
        return target
    if isinstance(target, list | tuple) and target:
        command, *args = map(str, target)
        return Client(StdioServerParameters(command=command, args=args))
    is_url = isinstance(target, str) and target.lower().startswith(("http://", "https://"))
    if not is_url and (not target or isinstance(target, str | os.PathLike | dict)):
        raise ArgumentError(
            'mcp_tools takes an HTTP URL, or a command as a list: ["python", "server.py"].'
        )
    return Client(target, keep_open_on_network_error=is_url)


def _is_open(client: mcp.Client) -> bool:
    try:
        return client.session is not None
    except RuntimeError:
        return False


async def _listed(client: mcp.Client) -> AsyncIterator[mcp.Tool]:
    from mcp import MCPError as Refusal  # late, since it is optional

    cursor, seen = None, set[str | None]()
    while cursor not in seen:
        seen.add(cursor)
        try:
            page = await client.list_tools(cursor=cursor)
        except Refusal as error:
            if error.code == _METHOD_NOT_FOUND and client.server_capabilities.tools is None:
                return
            raise
        for tool in page.tools:
            yield tool
        cursor = page.next_cursor


def _names_for_models(listed: Collection[str]) -> dict[str, str]:
    """MCP allows more in a name than models do. Those that would become alike get a suffix."""
    names = {name: re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_LONGEST_NAME] or "_" for name in listed}
    uses = Counter(names.values())
    for name, plain in names.items():
        if plain != name and uses[plain] > 1:
            # From the name alone, so that the order of the list does not matter.
            suffix = "_" + hashlib.sha256(ascii(name).encode()).hexdigest()[:8]
            names[name] = plain[: _LONGEST_NAME - len(suffix)] + suffix
    return names


def _broken(what: str, error: BaseException, in_doubt: bool = False) -> MCPError:
    from mcp import RequestTimeoutError  # late, since it is optional

    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, RequestTimeoutError | TimeoutError):
        cause = "it timed out"
        fix = "Check its own log, or raise timeout= or the client's read_timeout_seconds."
    else:
        cause, fix = (
            f"{type(error).__name__}: {error}",
            "Check its command or URL, and its own log.",
        )
    broken = MCPError(f"{what} ({cause}). {fix}")
    broken.in_doubt = in_doubt
    return broken


class _Connection:
    """A deep copy shares it. A pickle gets a closed one, which is enough for a replay."""

    def __init__(self, client: mcp.Client | None = None, timeout: float | None = None) -> None:
        self._client = client
        self._timeout = timeout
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
            call = client.call_tool(name, arguments, read_timeout_seconds=self._timeout)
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

    def __init__(self, connection: _Connection, listed: mcp.Tool, name: str) -> None:
        self.name = name
        self._listed_name = listed.name
        self._connection = connection
        self._declared = Declared(listed.description or "", listed.input_schema)
        hints = listed.annotations
        self.idempotent = bool(hints and (hints.read_only_hint or hints.idempotent_hint))

    async def aforward(self, /, **arguments: Any) -> str:
        result = await self._connection.call(self._listed_name, arguments)
        text = result_text(result)
        if result.is_error:
            raise ToolError(text)
        return text
