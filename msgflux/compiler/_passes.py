"""Rewrites of a list of operations that leave its results as they are."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from msgflux.autodiff import Operation
from msgflux.autodiff.internal import Pending


def fingerprint(value: Any) -> Hashable:
    """Equal only for values that act alike, so 1, 1.0 and True differ, as do 0.0 and -0.0."""
    kind: Any = type(value)
    if kind is float:
        return kind, value.hex()
    if value is None or kind in (int, bool, str, bytes) or isinstance(value, np.dtype):
        return kind, value
    if kind in (tuple, list):
        return kind, *map(fingerprint, value)
    if kind is slice:
        return kind, fingerprint((value.start, value.stop, value.step))
    if kind is dict:
        return kind, fingerprint(list(value.items()))
    if kind is np.ndarray or isinstance(value, np.generic):
        return kind, value.shape, value.dtype, value.tobytes()
    return kind, id(value)


def merge_repeats(
    operations: Sequence[Operation], values: Mapping[Hashable, Any]
) -> tuple[list[Operation], dict[Hashable, Hashable]]:
    """Each operation once, and for every key that was dropped, the key that stands for it."""
    first: dict[Hashable, Any] = {}
    renamed = {
        key: first.setdefault(fingerprint(value), key)
        for key, value in values.items()
        if type(value) is not Pending
    }
    kept = []
    for operation in operations:
        primitive, inputs, outputs, params, detached = operation
        inputs = tuple(renamed.get(key, key) for key in inputs)
        if not primitive._foreign:  # users' code may give another answer each time
            mark = (primitive, inputs, fingerprint(dict(params)), tuple(detached))
            earlier = first.setdefault(mark, outputs)
            if earlier is not outputs:
                renamed.update(zip(outputs, earlier, strict=True))
                continue
        kept.append(operation._replace(input_keys=inputs))
    return kept, renamed


def gradient_origins(
    operations: Sequence[Operation], inputs: Sequence[Hashable], specs: Mapping[Hashable, Any]
) -> dict[Hashable, int]:
    """For each key, the inputs that its gradient can reach, as bits by position."""
    origins = {key: 1 << n for n, key in enumerate(inputs) if specs[key].dtype.kind == "f"}
    for primitive, operands, outputs, _, detached in operations:
        bits = 0
        for index, key in enumerate(operands):
            if primitive._differentiable and index not in detached:
                bits |= origins.get(key, 0)
        origins.update((key, bits) for key in outputs if specs[key].dtype.kind == "f")
    return origins
