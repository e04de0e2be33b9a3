"""Carries the caller's rules for effects and idempotency keys to a replica."""

import os

from msgflux.bridge.internal import guard
from msgflux.effects.internal import Effect, Witness, effect_of, enclosure, seed_of
from msgflux.errors import EffectError
from msgflux.runtime.internal import External, TrackedCall


def key_seed(call: TrackedCall | None, *, has_backward: bool) -> str | None:
    """The seed of a remote call's keys, or `None` if nothing can run the call again."""
    if call is not None:
        return seed_of(call)
    return os.urandom(16).hex() if has_backward else None


def refusal_of_effects(call: TrackedCall | None) -> str | None:
    """If the blocks around a call allow it no effect, their message without the call's name.

    They may allow an equal call, since the replica then gets the same keys.
    """
    if call is None:
        return None
    effect = effect_of(call, External("if_equal", keyed=True), call.args, call.kwargs)
    try:
        with guard.lock:
            enclosure.get().admit(effect)
    except EffectError as error:
        return str(error).removeprefix(effect.label)
    return None


class ReplicaWitness(Witness):
    """Also refuses each effect, if the caller would have."""

    keeps_keys = True

    def __init__(self, refusal: str | None) -> None:
        super().__init__()
        self._refusal = refusal

    def admit(self, effect: Effect) -> None:
        if self._refusal is not None and effect.external.safety != "idempotent":
            raise EffectError(effect.label + self._refusal)
