"""Chat and embedding models."""

from msgflux.models._chat import ChatModel
from msgflux.models._embeddings import EmbeddingModel
from msgflux.models._errors import ContextOverflowError, ModelError
from msgflux.models._images import image_part
from msgflux.models._messages import Message, Reply, ToolCall, ToolSpec, Usage

__all__ = [
    "ChatModel",
    "ContextOverflowError",
    "EmbeddingModel",
    "Message",
    "ModelError",
    "Reply",
    "ToolCall",
    "ToolSpec",
    "Usage",
    "image_part",
]
