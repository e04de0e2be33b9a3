"""Events as the bytes of a `text/event-stream`."""

import json

import numpy as np
from pydantic_core import to_jsonable_python

from msgflux.autodiff import Tensor
from msgflux.errors import UsageError

PING = b": ping\n\n"


def encode_event(type: str, data: object) -> bytes:
    """One event. Its data is JSON in ASCII, so no client can find a line break in it."""
    text = json.dumps(to_jsonable_python(data, bytes_mode="base64", fallback=_array_to_list))
    if "NaN" in text or "Infinity" in text:  # JSON has neither, and browsers refuse them
        text = json.dumps(json.loads(text, parse_constant=lambda _: None))
    return f"event: {type}\ndata: {text}\n\n".encode()


def _array_to_list(value: object) -> object:
    if isinstance(value, Tensor):
        value = value.value()
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    raise UsageError(
        f"A value of type {type(value).__name__} cannot be sent as JSON. Emit and return plain "
        "data, dataclasses, pydantic models, arrays or tensors."
    )
