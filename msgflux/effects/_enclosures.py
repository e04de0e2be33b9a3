"""The blocks around a call that must know of its effects. They form a chain, innermost first."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple, Self

from msgflux.bridge.internal import guard, restore, setting
from msgflux.effects._likeness import digest_of_inputs, target_of
from msgflux.runtime.internal import External, TrackedCall


class Effect(NamedTuple):
    """An external call, as the enclosures around it know it.

    Attributes:
        label: Names it in messages.
        target: The same for calls of one module or function.
        place: Its key.
        inputs: A digest of its inputs, or `""` if no one will compare them.
    """

    label: str
    target: Hashable
    place: str
    inputs: str
    external: External


class Identity(NamedTuple):
    """What a call's idempotency keys go by.

    Attributes:
        target: The same for calls of one module or function.
        path: Its path, below that of the call whose seed its own derives from.
        inputs: Digests of its inputs and of those of the items around it, and its branches' names.
    """

    target: Hashable
    path: str
    inputs: tuple[str, ...]


class Enclosure:
    """A `with` block. Each method passes its request on to the enclosure around this one.

    Attributes:
        compares_inputs: Whether it, or one around it, compares the inputs of all effects.
    """

    outer: Enclosure | None = None
    compares_inputs = False

    def __enter__(self) -> Self:
        self.outer = outer = enclosure.get()
        self.compares_inputs = self.compares_inputs or outer.compares_inputs
        self._token = enclosure.set(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        restore(self._token)
        del self._token  # Break the reference cycle through its context.

    def begin(self, effect: Effect) -> None:
        """An external call is about to be really made. Raises `EffectError` if it may not be."""
        with guard.lock:  # so that no attempt is given up in between
            self.admit(effect)
            effect.external.ending = "in_doubt"
            self.note(effect)

    def admit(self, effect: Effect) -> None:
        if self.outer is not None:
            self.outer.admit(effect)

    def note(self, effect: Effect) -> None:
        """An external call counts as made in this block: really, or by an answer from a tape."""
        if self.outer is not None:
            self.outer.note(effect)

    def claim_seed(self, identity: Identity, recorded: str | None) -> str:
        """The seed of a call's idempotency keys. Calls with one identity get one each."""
        if self.outer is not None:
            return self.outer.claim_seed(identity, recorded)
        return recorded or os.urandom(16).hex()  # nothing here can run the call again


enclosure: ContextVar[Enclosure] = ContextVar(
    "msgflux.enclosure",
    default=Enclosure(),  # noqa: B039 - never changed
)


def unenclosed() -> AbstractContextManager[None]:
    """The block's effects are its own business, as those of a durable run are."""
    return setting(enclosure, Enclosure())


class Idempotent(Enclosure):
    """Inside a module that is safe to call twice, nothing is an effect to those outside it."""

    def admit(self, effect: Effect) -> None:
        pass

    def note(self, effect: Effect) -> None:
        super().note(effect._replace(external=External("idempotent")))


class Repeatable(Enclosure):
    """A block that may be run again, or beside another one that does the same."""


def is_declared_idempotent() -> bool:
    """Whether this code runs in an idempotent module, inside a block that may repeat it."""
    declared, one = False, enclosure.get()
    while one.outer is not None and not (declared and isinstance(one, Repeatable)):
        declared, one = declared or isinstance(one, Idempotent), one.outer
    return one.outer is not None


def effect_of(
    call: TrackedCall, external: External, args: Sequence[object], kwargs: Mapping[str, object]
) -> Effect:
    around, safety = enclosure.get(), external.safety
    if safety == "idempotent" or around.outer is None:
        return Effect("", 0, "", "", external)
    compared = safety == "if_equal" or around.compares_inputs
    inputs = digest_of_inputs(args, kwargs, secrets=external.keyed) if compared else ""
    return Effect(
        label_of(call.name, call.path), target_of(call.module), call.key, inputs, external
    )


def label_of(name: str, path: str) -> str:
    return f"{name} at {path!r}" if path else name
