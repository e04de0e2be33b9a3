"""A real MCP server, to be run as a script and spoken to over stdio."""

import os

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")


@server.tool(annotations=ToolAnnotations(idempotent_hint=True))
def add(a: int, b: int = 10) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="orders.find", annotations=ToolAnnotations(read_only_hint=True))
def find(order: str) -> str:
    """Find an order."""
    raise ToolError(f"there is no order {order}")


@server.tool()
def photo() -> Image:
    """Take a photo."""
    return Image(data=b"not much of one", format="png")


@server.tool()
def pid() -> int:
    """Tell which process this is."""
    return os.getpid()


@server.tool()
def crash() -> None:
    """Exit without an answer."""
    os._exit(1)


if __name__ == "__main__":
    server.run()
