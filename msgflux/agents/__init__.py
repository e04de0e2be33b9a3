"""Models, tools and agents, all as modules."""

from msgflux.agents._messages import Message, Reply, ToolCall, ToolSpec, Usage

__all__ = ["Message", "Reply", "ToolCall", "ToolSpec", "Usage"]
