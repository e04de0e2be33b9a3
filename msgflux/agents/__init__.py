"""Models, tools and agents, all as modules."""

from msgflux.agents._agent import Agent
from msgflux.agents._chat import ChatModel
from msgflux.agents._conversation import Conversation
from msgflux.agents._embeddings import EmbeddingModel
from msgflux.agents._images import image_part
from msgflux.agents._mcp import mcp_tools
from msgflux.agents._messages import Message, Reply, ToolCall, ToolSpec, Usage
from msgflux.agents._model_errors import ContextOverflowError, ModelError
from msgflux.agents._stops import AgentError, BudgetError, OutputError
from msgflux.agents._usage import usage
from msgflux.errors import ToolDenied, ToolError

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
