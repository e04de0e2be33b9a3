"""What `Retry`, `Fallback` and `Race` know of their attempts' effects, and what they refuse."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Hashable, Iterable, Iterator
from itertools import chain, islice

from msgflux.bridge.internal import guard
from msgflux.effects._enclosures import Effect, Identity, Repeatable
from msgflux.errors import EffectError

_SEARCHED = 1_000  # values among a call's arguments


class _Attempts:
    """The attempts or branches of one call. Its methods run under the process's lock.

    Attributes:
        over: Whether that call has ended. Its threads may run on, for the life of the process.
    """

    compares_inputs = over = False

    def __init__(self) -> None:
        self.seeds: dict[Hashable, list[str]] = defaultdict(list)  # which all attempts share
        self._effects: list[Effect] = []
        self._given_up = -1  # the attempts up to this one may still run in abandoned threads

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exc_info: object) -> None:
        self.over = True

    def attempt(self, number: int) -> _Attempt:
        return _Attempt(self, number)

    def refusal(self, number: int, effect: Effect) -> str | None:
        """Why this attempt may not make this call, if so."""
        return _GIVEN_UP if number <= self._given_up else None

    def note(self, number: int, effect: Effect) -> None:
        self._effects.append(effect)

    def shares_keys_by(self, identity: Identity) -> Hashable:
        """A module that is in two branches sends the same key from both, whatever its paths."""
        return identity.target, identity.inputs


class _Attempt(Repeatable):
    def __init__(self, attempts: _Attempts, number: int) -> None:
        self.compares_inputs = attempts.compares_inputs
        self._attempts, self._number = attempts, number
        self._claimed: Counter[Hashable] = Counter()

    def admit(self, effect: Effect) -> None:
        if effect.external.safety not in _HARMLESS:
            if (reason := self._attempts.refusal(self._number, effect)) is not None:
                raise EffectError(f"{effect.label} was not called, since {reason}.")
            super().admit(effect)

    def note(self, effect: Effect) -> None:
        if effect.external.safety not in _HARMLESS and not self._attempts.over:
            self._attempts.note(self._number, effect)
        super().note(effect)

    def claim_seed(self, identity: Identity, recorded: str | None) -> str:
        if self._attempts.over:
            return super().claim_seed(identity, recorded)
        mark = self._attempts.shares_keys_by(identity)
        seeds, index = self._attempts.seeds[mark], self._claimed[mark]
        self._claimed[mark] += 1
        if index == len(seeds):
            seeds.append(super().claim_seed(identity, recorded))
        return recorded or seeds[index]


class RetryAttempts(_Attempts):
    """No attempt follows an effect, unless it is one that may be repeated with equal inputs."""

    def __init__(self) -> None:
        super().__init__()
        # By place and inputs: the last attempt that made such a call, and the call that counts.
        self._made: dict[str, dict[str, tuple[int, Effect]]] = defaultdict(dict)

    def end(self, number: int, *, to_go_on: bool) -> str | None:
        """Why no attempt may follow this one, if so."""
        with guard.lock:
            for effect in self._effects:
                if effect.external.had_effect and effect.external.safety == "effect":
                    return f"{_ending(effect)}. {_RETRY_FIXES}"
            if to_go_on:
                self._given_up = number
            return None

    def refusal(self, number: int, effect: Effect) -> str | None:
        made = self._made[effect.place]
        if number > 1 and effect.inputs not in made:
            for last, earlier in made.values():
                if last < number and earlier.external.had_effect:
                    return (
                        f"{_ending(earlier)} in an earlier attempt, with other inputs. Take any "
                        "key from mf.idempotency_key() and pass the same inputs each time, or move "
                        "the Retry inward, around the step that fails"
                    )
        return super().refusal(number, effect)

    def note(self, number: int, effect: Effect) -> None:
        super().note(number, effect)
        made = self._made[effect.place]
        _, earlier = made.get(effect.inputs, (0, effect))
        made[effect.inputs] = number, earlier if earlier.external.had_effect else effect

    def shares_keys_by(self, identity: Identity) -> Hashable:
        return identity.path, identity.inputs  # each attempt may make its modules anew


class FallbackBranches(_Attempts):
    """After a branch with an effect, a later one may only repeat an equal request."""

    _earlier: tuple[Effect, ...] = ()

    def end(self, number: int) -> None:
        with guard.lock:
            self._given_up = number
            self._earlier = tuple(one for one in self._effects if one.external.had_effect)

    def refusal(self, number: int, effect: Effect) -> str | None:
        if self._earlier and not any(_is_equal_request(one, effect) for one in self._earlier):
            return (
                f"{_ending(self._earlier[0])} in an earlier branch of the Fallback. Move the "
                "Fallback inward, or mark a call idempotent if it is safe to make both"
            )
        return super().refusal(number, effect)


class RaceBranches(_Attempts):
    """No two branches may make one module's effect with equal inputs, and no loser any at all."""

    compares_inputs = True
    winner: int | None = None
    REASON = (
        "two branches of the Race would both have its effect. Mark it idempotent if it is safe to "
        "make twice, or else call it outside the Race"
    )

    def __init__(self) -> None:
        super().__init__()
        self._made: dict[tuple[Hashable, str], list[tuple[int, Effect]]] = defaultdict(list)

    def refusal(self, number: int, effect: Effect) -> str | None:
        if self.over and number != self.winner:
            return _GIVEN_UP
        others = (one for n, one in self._made[effect.target, effect.inputs] if n != number)
        repeats = effect.external.safety == "effect" and any(o.external.had_effect for o in others)
        return self.REASON if repeats else None

    def note(self, number: int, effect: Effect) -> None:
        self._made[effect.target, effect.inputs].append((number, effect))


_HARMLESS = ("idempotent", "wait")
_GIVEN_UP = (
    "its attempt had been given up, and another may make the same call. Start a worker that "
    "belongs to no attempt with contextvars.Context().run(thread.start)"
)
_RETRY_FIXES = (
    "Move the Retry inward, around the step that fails, or mark the call idempotent if it is safe "
    "to make twice"
)


def _ending(effect: Effect) -> str:
    had = "had" if effect.external.ending == "succeeded" else "may have had"
    return f"{effect.label} {had} its effect"


def _is_equal_request(one: Effect, other: Effect) -> bool:
    same = (one.target, one.inputs) == (other.target, other.inputs)
    return same and other.external.safety == "if_equal"


def one_shot_among(values: Iterable[object]) -> str | None:
    """The class of an iterator among these values or inside them. Only one reader can have it."""
    level = list(values)
    for _ in range(4):
        for value in level:
            if isinstance(value, Iterator | AsyncIterator):
                return type(value).__name__
        holders = (one for one in level if isinstance(one, dict | list | tuple))
        members = (one.values() if isinstance(one, dict) else one for one in holders)
        level = list(islice(chain.from_iterable(members), _SEARCHED))
    return None
