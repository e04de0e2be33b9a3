"""One version of a module, as its replicas get it."""

import itertools
from typing import Any

from msgflux.autodiff import Tensor
from msgflux.autodiff.internal import data_of, source_of
from msgflux.errors import UsageError
from msgflux.nn import Module
from msgflux.nn.internal import members_of
from msgflux.ray._contents import Contents, are_identical
from msgflux.ray._failures import failure_of
from msgflux.ray._wire import can_pack, needing_gradients, pack, unpack

_next_key = itertools.count(1).__next__


class Snapshot:
    """A pickled module, and the means to tell that the original has moved on.

    A replica never changes a version's weights, so a call, and later its backward, sees one set.

    Attributes:
        operands: The tensors in it that need gradients.
        reference: Its place in the object store.
        lost: Whether the store has lost it.
    """

    def __init__(self, ray: Any, step: Module, name: str) -> None:
        self.name = name
        self.lost = False
        self.key = _next_key()
        self._attributes = _attributes(step)
        self.modules = list(step.modules())
        try:
            self._contents = Contents(self.modules)
            data, self._tensors = pack(self.modules)
        except Exception as error:
            raise _unpicklable(step, error) from error
        self._weights = _weights(self._tensors)
        self.operands = needing_gradients(self._tensors)
        try:
            self.reference = ray.put(data)
        except ray.exceptions.RayError as error:
            raise failure_of(error).error(name, f"Ray says: {error}") from error

    def serves(self, step: Module) -> bool:
        """Arrays and hooks are replaced, never written into, so identity tells of any change."""
        return (
            not self.lost
            and are_identical(self._weights, _weights(self._tensors))
            and are_identical(self._attributes, _attributes(step))
            and self._contents.are_unchanged()
        )


class Version:
    """A snapshot, unpickled on a replica."""

    def __init__(self, data: bytes) -> None:
        modules, tensors = unpack(data)
        self.step: Module = modules[0]
        self.places = {id(module): place for place, module in enumerate(modules)}
        self.operands = needing_gradients(tensors)


def _weights(tensors: list[Tensor]) -> list[Any]:
    return [part for tensor in tensors for part in (data_of(tensor), source_of(tensor))]


def _attributes(step: Module) -> list[Any]:
    """Every value that a module in the tree holds: buffers, modes, hooks and configuration."""
    found: list[Any] = []
    stack, seen = [step], set()
    while stack:
        module = stack.pop()
        found.append(module)
        if id(module) not in seen:
            seen.add(id(module))
            members = members_of(module).found()
            found += vars(module).copy().values()
            for member in members.parameters:
                found += member.value, data_of(member.value)
            stack += [child.value for child in members.children]
    return found


def _unpicklable(step: Module, error: Exception) -> UsageError:
    culprit = ""
    for path, module in reversed(list(step.named_modules(step.name))):  # the innermost first
        state = module.__getstate__()
        attributes = state if isinstance(state, dict) else {}
        if name := next((key for key, value in attributes.items() if not can_pack(value)), None):
            culprit = f" because of {path}.{name}"
            break
    return UsageError(
        f"{step.name} cannot be pickled{culprit}, so it cannot be sent to a replica ({error}). "
        "Make locks, files and connections on first use, and leave them out in __getstate__."
    )
