"""Idempotency keys, which stay the same whenever a call is made again.

A call that asks for one gets a seed, and its keys are digests of that and a count. Each attempt of
a `Retry` hands out the seeds of the attempts before, and a tape keeps them for a replay. Any other
seed derives from the `KeySource` around the call, or is random if there is none.
"""

from __future__ import annotations

import os
import uuid
from collections import Counter
from collections.abc import Container
from contextvars import ContextVar

from msgflux.basics.internal import relative
from msgflux.bridge.internal import guard
from msgflux.effects._enclosures import Enclosure, Identity, effect_of, enclosure
from msgflux.effects._likeness import digest_of_inputs, target_of
from msgflux.runtime.internal import TrackedCall, current_call, digest

# The id of the call that last asked for a key in this task, and how many it then had.
_asked: ContextVar[tuple[int, int]] = ContextVar("msgflux.asked", default=(0, 0))


def idempotency_key() -> str:
    """Text to send to a service that drops a request whose key it has seen. It is a UUID.

    It is the same in every attempt of a `Retry`, in a replay and in a resume. It differs for each
    run, for each call in the run, and each time that one call asks.

    Raises:
        EffectError: An earlier attempt may have had this call's effect under another key.
    """
    call = current_call()
    if call is None or call.status != "running":
        return str(uuid.uuid4())
    seed = seed_of(call)
    with guard.lock:
        count, call.keys_given = call.keys_given, call.keys_given + 1
    # Tasks that ask in one call may do so in another order next time, and swap their keys.
    _rely_on_key(repeatable=not count or _asked.get() == (call.id, count))
    _asked.set((call.id, count + 1))
    return str(uuid.UUID(digest([seed, count]), version=4))


def _rely_on_key(repeatable: bool) -> None:
    """A call that a key makes idempotent is so only as an equal request, which has that key."""
    source = _source_from(enclosure.get())
    while source is not None and source.outer is not None:
        call = source.call
        external = None if call is None or not call.module.idempotent else call.external
        if call is not None and external is not None and external.ending == "in_doubt":
            external.safety = "if_equal" if repeatable and external.safety != "effect" else "effect"
            if not external.keyed:
                external.keyed = True
                source.outer.begin(effect_of(call, external, call.args, call.kwargs))
        source = _source_from(source.outer)


class KeySource(Enclosure):
    """Derives the seeds of the calls inside it from one seed.

    Each external call is one, since a replay that answers it never sees the calls inside.

    Args:
        source: That seed, or the call whose own seed it is.
        used: The seeds of recorded calls, which no new call gets even if those are left out.
    """

    def __init__(self, source: str | TrackedCall, used: Container[str | None] = ()) -> None:
        self._used = used
        self.call = None if isinstance(source, str) else source
        self._seed = source if isinstance(source, str) else ""
        self._counts: Counter[tuple[str, ...]] = Counter()

    def __exit__(self, *exc_info: object) -> None:
        super().__exit__()
        if self.call is not None:  # Break the reference cycle through a failed call's traceback.
            self._seed = self.call.key_seed or ""
            self.call = None

    def claim_seed(self, identity: Identity, recorded: str | None) -> str:
        if recorded is not None and recorded in self._used:
            return recorded  # uncounted, so that an equal call that was cut off gets its own again
        call = self.call
        seed = self._seed if call is None else seed_of(call, around=self.outer)
        mark = (identity.path, *identity.inputs)
        while True:
            with guard.lock:
                self._counts[mark] += 1
                count = self._counts[mark]
            claimed = recorded or digest([seed or os.urandom(16).hex(), mark, count])
            if recorded or claimed not in self._used:
                return claimed


def seed_of(call: TrackedCall, recorded: str | None = None, around: Enclosure | None = None) -> str:
    """The seed of a call's keys. `recorded` is the one that a tape has for it."""
    if call.key_seed is None:
        around = around or enclosure.get()
        source = _source_from(around)
        if source is not None and source.call is call and source.outer is not None:
            return seed_of(call, recorded, source.outer)
        top = None if source is None else source.call
        # Outside all enclosures a seed is random, and a digest of large inputs is slow.
        identity = Identity(0, "", ()) if around.outer is None else _identity(call, top)
        with guard.lock:
            if call.key_seed is None:
                call.key_seed = around.claim_seed(identity, recorded)
    return call.key_seed


def _source_from(around: Enclosure | None) -> KeySource | None:
    while around is not None and not isinstance(around, KeySource):
        around = around.outer
    return around


def _identity(call: TrackedCall, top: TrackedCall | None) -> Identity:
    """An item goes by its inputs, since a list may be shorter in the next attempt."""
    inputs = [call.name, digest_of_inputs(call.args, call.kwargs)]
    one: TrackedCall | None = call
    while one is not None and one is not top:
        if one.position is not None and one.position.kind == "branch":
            inputs.append(str(one.position.label))
        elif one.position is not None and one.position.kind == "item":
            inputs.append(digest_of_inputs(one.args, one.kwargs))
        one = one.caller
    path = relative(call.path, "" if top is None else top.path)
    return Identity(target_of(call.module), path or "", tuple(inputs))
