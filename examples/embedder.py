"""A pretrained sentence encoder as a module that can be batched, retried and replayed."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

import msgflux.nn as nn

if TYPE_CHECKING:
    from onnx_encoder import OnnxEncoder


class EmbedderError(RuntimeError):
    """The encoder cannot be used. The message says why, and how to fix it."""


class Embedder(nn.Module):
    """Turn each text of a list into a vector of length 1.

    The model is loaded on first use, so a replay needs neither its files nor ONNX Runtime.

    Args:
        model: A folder, or a name on Hugging Face such as `Xenova/all-MiniLM-L6-v2`.
    """

    external = True  # so a replay takes the vectors from the tape
    idempotent = True

    def __init__(self, model: str) -> None:
        super().__init__()
        self.model = model

    def settings(self) -> dict[str, str]:
        return {"model": self.model}

    def forward(self, texts: list[str]) -> NDArray[np.float32]:
        try:
            return self._encoder.encode(texts)
        except ValueError as error:
            raise EmbedderError(f"cannot use the embedder {self.model!r}: {error}") from error

    @cached_property
    def _encoder(self) -> "OnnxEncoder":
        try:
            from onnx_encoder import OnnxEncoder  # late, as its packages are optional
        except ImportError as error:
            raise EmbedderError(
                f"the embedder's packages are missing or too old ({error}); use scripts/demo, or "
                "run `pip install --group embedder` in the checkout"
            ) from None
        return OnnxEncoder(self.model)
