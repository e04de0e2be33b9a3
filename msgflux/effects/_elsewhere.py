"""Effects that a call has through work done elsewhere: in a merged batch, or on a Ray replica."""

import dataclasses

from msgflux.effects._enclosures import Effect, Enclosure, effect_of, enclosure
from msgflux.runtime.internal import External, Safety, TrackedCall


class Witness(Enclosure):
    """Around the work itself, where it is done.

    Attributes:
        keeps_keys: Whether that work gets the same idempotency keys when it is done again.
    """

    keeps_keys = False

    def __init__(self) -> None:
        self._seen: list[External] = []

    def note(self, effect: Effect) -> None:
        self._seen.append(effect.external)

    def summary(self) -> External | None:
        """All its external calls as one, or `None` if it made none."""
        effects = [one for one in self._seen if one.safety != "idempotent"]
        by_keys = self.keeps_keys and all(one.keyed and one.safety != "effect" for one in effects)
        keyed = any(one.keyed for one in effects)
        for ending in ("in_doubt", "succeeded", "failed"):
            if any(one.ending == ending for one in effects):
                return External("if_equal" if by_keys else "effect", ending, keyed=keyed)
        return External("idempotent", "succeeded") if self._seen else None


class Elsewhere:
    """On the caller's side. From its making until it is told more, the work is in doubt.

    Args:
        call: The call that hands the work over, if it is tracked.
        safety: That of the external modules which the work may call, if it has any.
    """

    def __init__(self, call: TrackedCall | None, safety: Safety | None) -> None:
        self._external = None
        if call is not None and safety is not None:
            self._external = External(safety)
            enclosure.get().begin(_effect_through(call, self._external))

    def settle(self, call: TrackedCall | None, summary: External | None) -> None:
        """Take the witness's summary. It also knows of modules that are outside the tree."""
        if self._external is not None:
            self._external.ending = "failed"  # the summary takes its place
        if call is not None and summary is not None:
            enclosure.get().note(_effect_through(call, dataclasses.replace(summary)))


def _effect_through(call: TrackedCall, external: External) -> Effect:
    if not call.module.external:  # which has an outcome of its own
        call.external = external
    return effect_of(call, external, call.args, call.kwargs)
