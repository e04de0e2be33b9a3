"""The module that calls an embedding model."""

import base64
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import httpx
import numpy as np
from numpy.typing import NDArray
from pydantic import SecretStr

from msgflux.basics.internal import Json, count
from msgflux.errors import UsageError
from msgflux.http.internal import Headers
from msgflux.models._attributes import request_attributes
from msgflux.models._errors import Malformed
from msgflux.models._keys import key_for
from msgflux.models._service import API, ServedModel, Service, client_for, request_fields
from msgflux.models._tokens import token_count
from msgflux.models._wire import encode, typed
from msgflux.nn.internal import Args, Kwargs
from msgflux.runtime import annotate

_Vectors = NDArray[np.float32]


class EmbeddingModel(ServedModel):
    """Turns texts into vectors, on any OpenAI-compatible server.

    The arguments that are not listed here are those of `ChatModel`.

    Args:
        model: The name by which the server knows the model.
        dimensions: The length of the vectors, for models that can shorten them.
        batch_size: The most texts in one request. More are sent in several, one after another.
        batch_bytes: The most bytes of UTF-8 in one request; a longer text goes alone. A token is
            a byte or more, so the default stays within OpenAI's 300,000 tokens.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | SecretStr | None = None,
        dimensions: int | None = None,
        batch_size: int = 100,
        batch_bytes: int = 300_000,
        extra_body: Mapping[str, Any] | None = None,
        headers: Headers | None = None,
        timeout: float | None = 600,
        connect_timeout: float | None = 10,
        max_retries: int = 2,
        backoff: float = 0.5,
        max_connections: int = 100,
        transport: httpx.AsyncBaseTransport | None = None,
    ) -> None:
        key = key_for(base_url, api_key)
        client = client_for(
            base_url, key, headers, timeout, connect_timeout, max_connections, transport
        )
        super().__init__(Service(model, "embeddings", client, key, max_retries, backoff))
        self._batch_size = count("batch_size", batch_size)
        self._batch_bytes = count("batch_bytes", batch_bytes)
        settings = {
            "model": model,
            "encoding_format": "base64",  # a quarter of the size; lists of numbers are read too
            "dimensions": None if dimensions is None else count("dimensions", dimensions),
        }
        self._fields = request_fields(settings, extra_body, "input")

    def settings(self) -> dict[str, Any]:
        """The model's name, and all else that goes in its requests besides the texts."""
        return {name: value for name, value in self._fields.items() if name != "encoding_format"}

    def call_attributes(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """The operation, the server and the model."""
        request = request_attributes("embeddings", API, self.model, {})
        return super().call_attributes(args, kwargs) | request

    async def aforward(self, texts: str | Iterable[str]) -> _Vectors:
        """A float32 array with a row for each text, or one vector for a single string.

        Raises:
            ContextOverflowError: If a text is too long for the model.
            ModelError: If the server does not give a vector for each text.
        """
        inputs = _text_list(texts)
        if not inputs:
            width = self._fields.get("dimensions")
            return np.empty((0, width if isinstance(width, int) else 0), np.float32)
        rows: list[_Vectors] = []
        input_tokens = 0
        for batch in self._batches(inputs):
            body = await self._service.retries.run(partial(self._embed_batch, rows, batch))
            if isinstance(body.get("model"), str):
                annotate(**{"gen_ai.response.model": body["model"]})
            if isinstance(usage := body.get("usage"), dict):
                input_tokens += token_count(usage, "prompt_tokens", "total_tokens")
                annotate(**{"gen_ai.usage.input_tokens": input_tokens})
        vectors = np.stack(rows)
        return vectors.reshape(-1) if isinstance(texts, str) else vectors

    def _batches(self, texts: list[str]) -> Iterator[list[str]]:
        batch: list[str] = []
        room = self._batch_bytes
        for text in texts:
            size = len(text.encode(errors="surrogatepass"))
            if batch and (size > room or len(batch) == self._batch_size):
                yield batch
                batch, room = [], self._batch_bytes
            batch.append(text)
            room -= size
        yield batch

    async def _embed_batch(self, rows: list[_Vectors], batch: list[str]) -> dict[str, Json]:
        """Add a batch's vectors to the rows, and return the answer that held them."""
        try:
            body = await self._service.fetch_json(encode({**self._fields, "input": batch}))
            new = _vectors(body, len(batch))
            if len({len(row) for row in new + rows[:1]}) > 1:
                raise Malformed("its vectors differ in length")
        except Service.FAILURES as error:
            raise self._service.model_error(error) from None
        rows += new
        return body


def _text_list(texts: str | Iterable[str]) -> list[str]:
    inputs = [texts] if isinstance(texts, str) or not isinstance(texts, Iterable) else list(texts)
    for text in inputs:
        if not isinstance(text, str):
            raise UsageError(f"Only strings can be embedded, not {type(text).__name__}.")
    return inputs


def _vectors(body: dict[str, Json], expected: int) -> list[_Vectors]:
    items = [typed(item, dict, "an embedding") for item in typed(body.get("data"), list, "data")]
    if len(items) != expected:
        raise Malformed(f"it has {len(items)} vectors for {expected} texts")
    indices = [typed(item.get("index"), int, "an index") for item in items]
    if any(indices):  # some servers leave them all out
        if sorted(indices) != list(range(expected)):
            raise Malformed("its indices do not match the texts")
        items.sort(key=lambda item: item.get("index") or 0)
    return [_vector(item.get("embedding")) for item in items]


def _vector(embedding: Json) -> _Vectors:
    try:
        if isinstance(embedding, str):
            vector = np.frombuffer(base64.b64decode(embedding, validate=True), "<f4")
        else:
            vector = np.asarray(embedding, np.float32)
    except (TypeError, ValueError):
        raise Malformed("an embedding is not made of numbers") from None
    if vector.ndim != 1 or not vector.size or not np.isfinite(vector).all():
        raise Malformed("an embedding is not one vector of finite numbers")
    return vector
