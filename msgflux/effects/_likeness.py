"""What makes two live calls alike: their inputs, and what does their work."""

import inspect
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from msgflux.runtime.internal import digest
from msgflux.values.internal import DEFAULT_POLICY, VERBATIM, encode, tagged


class _Digest(str):
    """It keeps alive the objects whose ids are in it, so that no others get those."""

    held: list[object]


def digest_of_inputs(
    args: Sequence[object], kwargs: Mapping[str, object], *, secrets: bool = True
) -> str:
    """An argument that holds what no tape can store is like no other object.

    Without `secrets`, a request whose token was renewed is still the same request.
    """
    held, parts = [], {}
    for name, value in (*enumerate(args), *kwargs.items()):
        parts[str(name)] = part = encode(value, VERBATIM if secrets else DEFAULT_POLICY, key=name)
        if any(tagged(part, "missing")) or (secrets and any(tagged(part, "redacted"))):
            parts[str(name)] = [part, id(value)]
            held.append(value)
    result = _Digest(digest(parts))
    result.held = held
    return result


def target_of(module: Any) -> Hashable:
    """Modules that wrap one function are one, as when two agents have it as a tool."""
    function = module._target
    if inspect.ismethod(function):
        return id(function.__self__), id(function.__func__)
    return id(function)
