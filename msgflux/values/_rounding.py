"""Whether two snapshots differ only by the rounding of floats."""

from typing import Any

import numpy as np

from msgflux.basics.internal import Json
from msgflux.values._decode import InertDecoder

_Array = np.ndarray[Any, Any]
_decode = InertDecoder()


def is_close(recorded: Json, actual: Json) -> bool:
    """Whether two snapshots are equal but for rounding in floats, float arrays and tensors."""
    if isinstance(recorded, float) and isinstance(actual, float):
        return is_close([recorded], [actual])
    if isinstance(recorded, list) and isinstance(actual, list):
        if len(recorded) != len(actual):
            return False
        if all(type(item) is float for item in (*recorded, *actual)):
            return _within_rounding(*_narrowed(np.array([recorded, actual])))
        return all(map(is_close, recorded, actual))
    if not (isinstance(recorded, dict) and isinstance(actual, dict)):
        return type(recorded) is type(actual) and recorded == actual
    if _is_array(recorded) and _is_array(actual) and recorded["$"] == actual["$"]:
        return _within_rounding(*(_decode({**side, "$": "array"}) for side in (recorded, actual)))
    return recorded.keys() == actual.keys() and all(
        is_close(item, actual[key]) for key, item in recorded.items()
    )


def _is_array(data: dict[str, Json]) -> bool:
    return data.get("$") in ("array", "scalar", "tensor") and "base64" in data


def _narrowed(wide: _Array) -> _Array:
    """As float32, if they seem to have come from that by way of `item` or `tolist`."""
    with np.errstate(all="ignore"):
        narrow = wide.astype(np.float32)
    return narrow if (narrow == wide).all() and (wide % 1).any() else wide


def _within_rounding(recorded: _Array, actual: _Array) -> bool:
    if recorded.shape != actual.shape or recorded.dtype != actual.dtype:
        return False
    if recorded.dtype.kind not in "fc":
        return recorded.tobytes() == actual.tobytes()
    # The last quarter of the digits may differ. A sum's error goes by its largest terms.
    share = np.finfo(recorded.dtype).eps ** 0.75
    with np.errstate(all="ignore"):
        largest = np.abs(recorded[np.isfinite(recorded)]).max(initial=0)
        return bool(np.allclose(actual, recorded, 0, share * largest, equal_nan=True))
