"""Models, tools and agents, all as modules.

`_agent` is the loop between a model and its tools, and `_turn` runs the tools of one reply.
`_tools` and `_mcp` make tools, with schemas from `_signatures` and `_typed`.
`_review` holds back a `_conversation` until hooks accept the output.
`_prompt` is instructions that can be learned: it keeps `_examples`, and shows the `_nearest`.
The models themselves are in `models`.
"""

from msgflux.agents._agent import Agent
from msgflux.agents._conversation import Conversation
from msgflux.agents._errors import AgentError, BudgetError, OutputError
from msgflux.agents._mcp import mcp_tools
from msgflux.agents._prompt import Prompt
from msgflux.agents._usage import usage
from msgflux.errors import ToolDenied, ToolError
from msgflux.models import (
    ChatModel,
    ContextOverflowError,
    EmbeddingModel,
    Message,
    ModelError,
    ProviderModel,
    Reply,
    ToolCall,
    ToolSpec,
    Usage,
    image_part,
)

__all__ = [
    "Agent",
    "AgentError",
    "BudgetError",
    "ChatModel",
    "ContextOverflowError",
    "Conversation",
    "EmbeddingModel",
    "Message",
    "ModelError",
    "OutputError",
    "Prompt",
    "ProviderModel",
    "Reply",
    "ToolCall",
    "ToolDenied",
    "ToolError",
    "ToolSpec",
    "Usage",
    "image_part",
    "mcp_tools",
    "usage",
]
