"""A module's state as a safetensors file. docs/reference/checkpoints.md has the format."""

import base64
import functools
import hashlib
import json
import math
import os
import re
import stat
from collections import Counter
from collections.abc import Mapping
from typing import Any, BinaryIO, cast

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from msgflux.autodiff import Tensor
from msgflux.basics.internal import atomic_write
from msgflux.errors import StateError, UsageError
from msgflux.nn._base import ModuleBase
from msgflux.nn._parameter import Parameter
from msgflux.nn._state import LoadResult, state_items, tied_keys

VERSION = 1
_VERSION, _VALUES, _CHECKSUM = "msgflux.version", "msgflux.values", "msgflux.sha256"
_MAX_DEPTH = 64
_MAX_HEADER = 100_000_000  # safetensors reads no longer one
_SLICE = 2**20

_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"{kind.upper()}{8 * n}": np.dtype(f"<{kind}{n}") for kind in "iu" for n in (1, 2, 4, 8)},
}
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_SURROGATE = re.compile("[\ud800-\udfff]")
_LOOKALIKES = {
    (b"PK\x03\x04", b"\x80\x02\x8a\n"): (
        "it is a zip or pickle file, as torch.save writes. Loading one could run code, so write "
        "it with safetensors.torch.save_file instead"
    ),
    (b"version https://git-lfs",): "it is a Git LFS pointer. Fetch the file with `git lfs pull`",
}

_Arrays = dict[str, NDArray[Any]]


def save_checkpoint(module: ModuleBase, path: str | os.PathLike[str]) -> None:
    _check_path(path)
    try:
        data = _serialize({key: item.value for key, item in state_items(module).items()})
    except (ValueError, safetensors.SafetensorError) as error:
        raise StateError(f"{module.name} was not saved to {os.fspath(path)}: {error}") from None
    with atomic_write(path) as file:
        file.write(data)


def load_checkpoint(module: ModuleBase, path: str | os.PathLike[str], strict: bool) -> LoadResult:
    _check_path(path)
    try:
        # Read once, not mapped, so that the header and the data come from the same file.
        with open(path, "rb") as file:
            state = _deserialize(*_read(file))
        _complete_ties(module, state)
        return cast(LoadResult, module.load_state_dict(state, strict))
    except StateError as error:
        raise StateError(f"{os.fspath(path)} was not loaded: {error}") from None


def _check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"A checkpoint is named by its path, not by a {type(path).__name__}.")


def _checksum(arrays: _Arrays, values: str) -> str:
    digest = hashlib.sha256(values.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).data)
    return digest.hexdigest()


def _header_length(data: bytes) -> int:
    return int.from_bytes(data[:8], "little")


# Writing


def _serialize(state: Mapping[str, Any]) -> bytes:
    encoder, problems = _Encoder(state), []
    for key, value in state.items():
        try:
            encoder.add(key, value)
        except TypeError as error:
            problems.append(f"{key} holds {error}")
    if problems:
        raise StateError(
            "a checkpoint takes arrays of real numbers or text, None, numbers, strings, bytes, "
            "and plain lists, tuples, sets and dicts of those. Convert these, or make them "
            "ordinary attributes instead of buffers.\n  " + "\n  ".join(problems)
        )
    arrays, values = encoder.arrays, json.dumps(encoder.forms, separators=(",", ":"))
    metadata = {_VERSION: str(VERSION), _VALUES: values, _CHECKSUM: _checksum(arrays, values)}
    try:
        data = safetensors.numpy.save(arrays, metadata)
    except safetensors.SafetensorError as error:
        if "too large" in str(error):
            raise encoder.too_large() from None
        raise
    if _header_length(data) > _MAX_HEADER:  # older releases of safetensors write it all the same
        raise encoder.too_large()
    return data


def _storable(value: Any) -> NDArray[Any] | None:
    """The value as safetensors needs it, little-endian and in C order, if it can be a tensor."""
    array = value.value() if isinstance(value, Tensor) else value
    if type(array) not in (np.ndarray, np.memmap) or array.dtype.kind not in "fiub":
        return None
    dtype = array.dtype.newbyteorder("<")
    return np.asarray(array, dtype, order="C") if dtype in _DTYPES.values() else None


class _Encoder:
    """Sorts a state into arrays and JSON data. It stops as soon as the JSON cannot fit a header."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.arrays: _Arrays = {}
        self.forms: dict[str, Any] = {}
        self._state = state
        self._key = ""
        self._sizes = Counter[str]()  # the least that each buffer takes of the header
        self._room = _MAX_HEADER

    def add(self, key: str, value: Any) -> None:
        array = _storable(value)
        if array is None or key == "__metadata__":  # a name that safetensors keeps for itself
            self._key = key
            self.forms[key] = self._encode(value, 0)
        else:
            self.arrays[key] = array

    def too_large(self) -> StateError:
        largest = "".join(f" The largest is {key}." for key, _ in self._sizes.most_common(1))
        return StateError(
            f"its buffers that are not arrays of numbers take over {_MAX_HEADER // 10**6} MB as "
            f"JSON, which is all that a file's header holds.{largest} Make it an array, as "
            "np.frombuffer(data, np.uint8) does for bytes."
        )

    def _spend(self, size: int) -> None:
        self._sizes[self._key] += size
        self._room -= size
        if self._room < 0:
            raise self.too_large()

    def _encode(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if abs(value) <= 2**53 else {"int": hex(value)}
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if kind is str:
            return self._text(value)
        if kind is bytes:
            self._spend(len(value) * 4 // 3)
            return {"bytes": base64.b64encode(value).decode()}
        if depth >= _MAX_DEPTH:
            raise TypeError(f"itself, or values nested more than {_MAX_DEPTH} deep")
        return self._container(value, depth + 1)

    def _text(self, text: str) -> Any:
        for start in range(0, len(text), _SLICE):  # in slices, as escapes make it much longer
            escaped = json.dumps(text[start : start + _SLICE])
            self._spend(len(escaped) + escaped.count("\\"))  # the header escapes it again
        # JSON would join two lone surrogates into one character.
        return {"codepoints": list(map(ord, text))} if _SURROGATE.search(text) else text

    def _container(self, value: Any, depth: int) -> Any:
        kind, inner = type(value), functools.partial(self._encode, depth=depth)
        if kind in (list, dict, *_COLLECTIONS.values()):
            self._spend(2 * len(value))
        if kind is list:
            return [inner(item) for item in value]
        if kind in _COLLECTIONS.values():
            return {kind.__name__: [inner(item) for item in value]}
        if kind is dict:
            return {"dict": [[inner(key), inner(item)] for key, item in value.items()]}
        if isinstance(value, np.generic):
            return {"scalar": inner(np.asarray(value))}
        if kind is Tensor:
            return {"tensor": inner(value.value())}
        if kind is np.ndarray and value.dtype.kind == "U":
            self._spend(2 * value.size)
            return {"strings": [list(value.shape), [inner(str(text)) for text in value.flat]]}
        return {"array": self._name_for(value)}

    def _name_for(self, value: Any) -> str:
        """Add an array that is inside a buffer, under a name that is not in the state."""
        array = None if isinstance(value, Parameter) else _storable(value)
        if array is None:
            dtype = f" with dtype {value.dtype}" if isinstance(value, np.ndarray | Tensor) else ""
            raise TypeError(f"a value of type {type(value).__name__}{dtype}")
        name = f"msgflux.array.{len(self.arrays)}"
        while name in self._state:
            name += "_"
        self.arrays[name] = array
        return name


# Reading


def _damaged(cause: str) -> StateError:
    return StateError(f"it is damaged ({cause}). Restore it from a copy, or save it again.")


def _read(file: BinaryIO) -> tuple[bytes, dict[str, Any]]:
    """A file's bytes and metadata. Its data is read only if its header and its size are right."""
    head = _read_head(file)
    try:
        header = json.loads(head[8:].decode())
        metadata = dict(header.pop("__metadata__", None) or {})
    except (RecursionError, TypeError, ValueError):
        raise _damaged("its header is not valid JSON") from None
    if _is_ours(metadata):
        _check_version(metadata.get(_VERSION))
    try:
        size = len(head) + max((one["data_offsets"][1] for one in header.values()), default=0)
    except (LookupError, TypeError):
        raise _damaged("its header does not say where each tensor is") from None
    status = os.fstat(file.fileno())
    if stat.S_ISREG(status.st_mode) and status.st_size != size:
        fault = "truncated" if status.st_size < size else "too long"
        raise _damaged(f"{fault}: it has {status.st_size:,} bytes, and its header says {size:,}")
    return head + file.read(), metadata


def _read_head(file: BinaryIO) -> bytes:
    """All that comes before the tensors. safetensors would give its metadata only from a path."""
    head = file.read(9)
    if not head:
        raise _damaged("the file is empty")
    if head[8:] not in (b"{", b""):
        start = head + file.read(64)
        causes = (cause for starts, cause in _LOOKALIKES.items() if start.startswith(starts))
        raise StateError(
            next(causes, "it is not a safetensors file, or its start is damaged") + "."
        )
    if (length := _header_length(head)) > _MAX_HEADER:
        raise StateError(
            f"it is not a safetensors file, or its start is damaged: its header would take "
            f"{length:,} bytes, and the format allows {_MAX_HEADER // 10**6} MB."
        )
    head += file.read(max(length - 1, 0))
    if len(head) < 8 + max(length, 1):
        raise _damaged(f"truncated at byte {len(head)}, inside its header")
    return head


def _is_ours(metadata: Mapping[str, Any]) -> bool:
    return not metadata.keys().isdisjoint((_VERSION, _VALUES, _CHECKSUM))


def _deserialize(data: bytes, metadata: Mapping[str, Any]) -> dict[str, Any]:
    try:
        views = safetensors.deserialize(data)  # type: ignore[no-untyped-call, unused-ignore]
    except safetensors.SafetensorError as error:
        raise _damaged(f"truncated, or its header does not match its data: {error}") from None
    arrays = {name: _array(name, **view) for name, view in views}
    if not _is_ours(metadata):
        return arrays
    values = metadata.get(_VALUES, "")
    if _checksum(arrays, values) != metadata.get(_CHECKSUM):
        raise _damaged("its contents do not match their checksum")
    try:
        decoded = {key: _decode(form, arrays) for key, form in json.loads(values).items()}
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError):
        raise _damaged(f"{_VALUES} cannot be read") from None
    return arrays | decoded


def _check_version(version: object) -> None:
    if not isinstance(version, str) or not re.fullmatch("[1-9][0-9]{0,8}", version):
        raise _damaged(f"its format version is {version!r}")
    if int(version) > VERSION:
        raise StateError(
            f"its format version, {version}, is newer than {VERSION}, the last that this release "
            "reads. Upgrade msgflux."
        )


def _array(name: str, dtype: str, shape: list[int], data: bytes) -> NDArray[Any]:
    if dtype == "BF16":  # which is the upper half of a float32
        flat: NDArray[Any] = (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    elif dtype in _DTYPES:
        flat = np.frombuffer(data, _DTYPES[dtype])
    else:
        raise StateError(f"{name} has the dtype {dtype}. Convert it to float32 and save it again.")
    try:
        return flat.reshape(shape)
    except ValueError as error:
        raise _damaged(f"{name} has an impossible shape: {error}") from None


def _decode(form: Any, arrays: _Arrays) -> Any:
    """The reverse of `_Encoder`. It takes the arrays that it uses out of `arrays`."""
    if isinstance(form, list):
        return [_decode(item, arrays) for item in form]
    if not isinstance(form, dict):
        return form
    ((tag, body),) = form.items()
    body = _decode(body, arrays)
    match tag:
        case "int":
            return int(body, 16)
        case "float":
            return float(body)
        case "codepoints":
            return "".join(map(chr, body))
        case "bytes":
            return base64.b64decode(body)
        case "dict":
            return dict(body)
        case "scalar":
            return body[()]
        case "tensor":
            return Tensor(body)
        case "strings":
            return np.array(body[1], str).reshape(body[0])
        case "array":
            return arrays.pop(body).copy()
    return _COLLECTIONS[tag](body)


def _complete_ties(module: ModuleBase, state: dict[str, Any]) -> None:
    """Other writers store a shared value under one of its names. Give it the rest."""
    for keys in tied_keys(state_items(module)):
        for given in [key for key in keys if key in state][:1]:
            state.update({key: state[given] for key in keys if key not in state})
