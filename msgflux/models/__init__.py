"""Chat and embedding models, on servers that speak the OpenAI API.

`_messages` and `_images` are what passes between an agent and any model. `_chat` and `_embeddings`
are the modules. Both send through a `_service`, which holds the address and key, retries, and turns
failures into `_errors`. `_wire` writes and reads the JSON, with `_strict` for schemas. `_sse`
splits a streamed answer into events, and `_reply_builder` joins them into a reply.

Where servers differ, each difference has a file: `_tokens`, `_finish`, `_refused_calls`, `_pieces`
for a provider's own fields as they arrive, and `_returned` for how those go back.
"""

from msgflux.models._chat import ChatModel
from msgflux.models._embeddings import EmbeddingModel
from msgflux.models._errors import ContextOverflowError, ModelError
from msgflux.models._images import image_part
from msgflux.models._messages import Message, Reply, ToolCall, ToolSpec, Usage
from msgflux.models._provider import ProviderModel

__all__ = [
    "ChatModel",
    "ContextOverflowError",
    "EmbeddingModel",
    "Message",
    "ModelError",
    "ProviderModel",
    "Reply",
    "ToolCall",
    "ToolSpec",
    "Usage",
    "image_part",
]
