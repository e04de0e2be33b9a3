"""Makes a live argument equal to a rebuilt one, as the call that was recorded had changed it."""

import copy
import dataclasses
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from msgflux.basics.internal import Json
from msgflux.errors import TapeError
from msgflux.values._builtins import base_of, base_value, native_of
from msgflux.values._classes import attributes_of, instance_dict, set_attributes
from msgflux.values._encode import encode
from msgflux.values._objects import is_model
from msgflux.values._redact import DEFAULT_POLICY, REDACTED, VERBATIM, fits_text
from msgflux.values._standins import Missing

_ABSENT = object()


def change_in_place(target: object, value: object, name: str = "its argument") -> None:
    """Make `target` equal to `value`, and keep the identity of its members where that can be.

    A part that `value` has as redacted or missing is left alone.

    Args:
        target: The live argument.
        value: That argument after the recorded call, rebuilt with its own classes.
        name: What an error calls the argument.

    Raises:
        TapeError: If `target` cannot be made equal to `value`.
    """
    change = _Change(name)
    if change.merge(target, value) is not target:
        change.refuse(f"a {type(target).__name__} cannot be given that value in place")


class _Change:
    """Each method gives `old`, changed to equal `new`, or else the object to take its place."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._done: dict[int, object] = {}  # holds each, so that its id is not used again

    def refuse(self, why: str) -> NoReturn:
        raise TapeError(
            f"The recorded call changed {self._name}, which a replay cannot repeat: {why}. "
            "Have the call return the new value, and record again."
        )

    def merge(self, old: Any, new: Any) -> Any:
        if _was_redacted_from(new, old):
            return old
        kind, base = type(old), base_of(type(old))
        # One object in two places can take only one value.
        if kind is type(new) and id(old) not in self._done:
            if base in (str, bytes, int):
                return old if old == new else new
            self._done[id(old)] = old
            if is_model(kind) or dataclasses.is_dataclass(kind):
                return self._object(old, new)
            if base is tuple:
                return self._tuple(old, new)
            if base in (dict, list, set, deque, bytearray):
                return self._container(old, new, base)
            if kind is np.ndarray:
                return self._array(old, new)
        return old if old is not _ABSENT and _outline(old) == _outline(new) else self._whole(new)

    def _whole(self, new: Any) -> Any:
        def refuse(lack: Missing) -> None:
            self.refuse(f"the {lack.type} that it added was not recorded ({lack.reason})")

        encode(new, VERBATIM, unstored=refuse)
        return new

    def _container(self, old: Any, new: Any, base: type) -> Any:
        native = native_of(type(old), base)
        before, wanted = base_value(old, base), base_value(new, base)
        if base is dict or base is set:
            added = self._whole([key for key in wanted if key not in before])
            if REDACTED in repr(added):
                self.refuse("one of the keys in it was redacted")
        if base is dict:
            after = {key: self.merge(before.get(key, _ABSENT), wanted[key]) for key in wanted}
            if list(before) != list(after) or not _identical(before.values(), after.values()):
                native.clear(old)
                for key, item in after.items():
                    native.__setitem__(old, key, item)
        elif base is set:
            native.difference_update(old, before - wanted)
            native.update(old, added)
        elif base is bytearray:
            native.__setitem__(old, slice(None), self.merge(bytes(before), bytes(wanted)))
        elif base is deque and old.maxlen != new.maxlen:
            return self._whole(new)
        elif not _identical(before, members := self._members(list(before), list(wanted))):
            native.clear(old)
            native.extend(old, members)
        return old if type(old) is base or instance_dict(old) is old else self._object(old, new)

    def _members(self, old: list[Any], new: list[Any]) -> list[Any]:
        """A member that only moved is moved, so that a sort or a pop rewrites none of them."""
        before, after = list(map(_outline, old)), list(map(_outline, new))
        left: defaultdict[str, deque[int]] = defaultdict(deque)
        for index, outline in enumerate(before):
            if after[index : index + 1] != [outline]:
                left[outline].append(index)
        unmoved, moved = dict(enumerate(old)), {}
        for index, outline in enumerate(after):
            if before[index : index + 1] != [outline] and left[outline]:
                moved[index] = unmoved.pop(left[outline].popleft())
        sources = unmoved | moved
        return [self.merge(sources.get(index, _ABSENT), item) for index, item in enumerate(new)]

    def _tuple(self, old: Any, new: Any) -> Any:
        before, wanted = base_value(old, tuple), base_value(new, tuple)
        if len(before) != len(wanted):
            return self._whole(new)
        members = list(map(self.merge, before, wanted))
        if _identical(before, members):
            return old
        return tuple(members) if type(old) is tuple else self._whole(new)

    def _object(self, old: Any, new: Any) -> Any:
        before = attributes_of(old)
        if frozen := _is_frozen(old):  # pydantic's own dicts and sets are a part of the instance
            before |= {k: copy.copy(v) for k, v in before.items() if k.startswith("__pydantic")}
        after = {k: self.merge(before.get(k, _ABSENT), v) for k, v in attributes_of(new).items()}
        if frozen and not _identical(before.values(), (after.get(name) for name in before)):
            old = object.__new__(type(old))  # the call must have replaced it
        else:
            for name in before.keys() - after.keys():
                object.__delattr__(old, name)
        set_attributes(old, after)
        return old

    def _array(self, old: Any, new: Any) -> Any:
        if _outline(old) == _outline(new):
            return old
        holds = old.dtype == new.dtype or (
            old.dtype.kind == new.dtype.kind == "U" and old.itemsize > new.itemsize
        )
        if not (holds and old.shape == new.shape and old.flags.writeable):
            return self._whole(new)
        old[...] = self._whole(new)
        return old


def _was_redacted_from(new: object, old: object) -> bool:
    if type(new) is str and new == REDACTED:
        return old is not _ABSENT and old is not None and type(old) is not bool
    if isinstance(new, bytes) and isinstance(old, bytes):
        new, old = new.decode("latin-1"), old.decode("latin-1")
    return isinstance(new, str) and isinstance(old, str) and REDACTED in new and fits_text(new, old)


def _is_frozen(value: Any) -> bool:
    if is_model(type(value)):
        return bool(value.model_config.get("frozen"))
    return hasattr(type(value), "__dataclass_params__") and value.__dataclass_params__.frozen


def _identical(old: Iterable[object], new: Iterable[object]) -> bool:
    return list(map(id, old)) == list(map(id, new))


def _outline(value: object) -> str:
    """Text that a live value shares with what a tape gives back for it."""
    return repr(_unmarked(encode(value, DEFAULT_POLICY)))


def _unmarked(data: Json) -> Json:
    if isinstance(data, list):
        return [_unmarked(item) for item in data]
    if not isinstance(data, dict):
        return data
    if data.get("$") == "redacted":
        return _unmarked(data.get("value", REDACTED))
    return {key: _unmarked(item) for key, item in data.items()}
