"""Chat and embedding models.

- What passes between an agent and any model: `_messages`, `_images`.
- What the models share: `_answers` for typed output, `_sources` for a provider's own fields,
  `_retries`, `_errors` and `_refusals` for failures, `_keys`, and `_attributes` for spans.
- The OpenAI API: `_chat` and `_embeddings` are the modules, and send through a `_service`. `_wire`
  writes and reads the JSON, with `_strict` for schemas. In an `_attempt`, `_sse` splits a stream
  into events, and `_reply_builder` joins them into a reply.
- Where its servers differ: `_tokens`, `_finish`, `_refused_calls`, `_pieces` for their own fields
  as they arrive, and `_returned` for how those go back.
- Any other API: `_provider` is the module. Only the `_provider_*` files import pydantic-ai.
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
