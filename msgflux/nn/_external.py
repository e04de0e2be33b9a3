"""Follows a call of an external module: when its body begins, how it ends, and what hooks did."""

import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from msgflux.bridge.internal import is_cancellation
from msgflux.effects.internal import Idempotent, KeySource, effect_of, enclosure, is_in_doubt
from msgflux.nn._base import ModuleBase
from msgflux.nn._hooks import NO_HOOKS, Hook, HookSet
from msgflux.nn._members import find_members
from msgflux.runtime.internal import External, Safety, TrackedCall, current_call, log_failure


@contextmanager
def enclosing(module: ModuleBase) -> Iterator[HookSet]:
    """The block in which a tracked call of an external or idempotent module runs, and its hooks."""
    hooks = module._forward_hooks or NO_HOOKS
    with ExitStack() as stack:
        if module.external:
            progress = _Progress(_own_call().external or External("effect"))
            stack.push(progress.end)
            stack.enter_context(KeySource(_own_call()))
            hooks = progress.around(hooks)
        if module.idempotent:
            stack.enter_context(Idempotent())
        yield hooks


def _own_call() -> TrackedCall:
    """Fetched when needed: a frame that held a failed call would be in a reference cycle."""
    call = current_call()
    assert call is not None
    return call


class _Progress:
    """Fills in the call's `External`, through hooks of its own between the module's."""

    def __init__(self, external: External) -> None:
        self._external = external
        self._around = enclosure.get()
        self._running: Hook | None = None
        self._given: list[object] = []  # what that hook was given
        self._handling: BaseException | None = None

    def around(self, hooks: HookSet) -> HookSet:
        return HookSet(
            (*self._watched(hooks.pre), Hook(self._begin)),
            (Hook(self._returned), *self._watched(hooks.post)),
            (Hook(self._raised), *self._watched(hooks.error)),
        )

    def end(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            self._blame(error)
        self._given, self._handling = [], None

    def _begin(self, module: ModuleBase, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._external.safety = module._safety(args, kwargs)  # a hook may have added a key
        self._handling = sys.exception()
        self._around.begin(effect_of(_own_call(), self._external, args, kwargs))

    def _returned(self, *_: object) -> None:
        self._external.ending = "succeeded"

    def _raised(self, module: object, args: object, kwargs: object, error: BaseException) -> None:
        self._blame(error)
        external = self._external
        may_swap_keys = external.keyed and external.safety == "effect"
        if external.ending == "in_doubt" and not may_swap_keys:
            external.ending = "in_doubt" if is_in_doubt(error, self._handling) else "failed"

    def _watched(self, hooks: Iterable[Hook]) -> Iterator[Hook]:
        for hook in hooks:
            yield from (Hook(partial(self._before, hook)), hook, Hook(self._after))

    def _before(self, hook: Hook, module: object, *given: Any) -> None:
        self._running, self._given = hook, _flat(*given)

    def _after(self, module: object, *given: Any) -> None:
        now = _flat(*given)
        if len(now) != len(self._given) or not all(map(operator.is_, now, self._given)):
            self._blame(None)
        self._running = None

    def _blame(self, error: BaseException | None) -> None:
        """Note the hook that is running, if any: it has changed the call, or raised this."""
        if self._running is not None and not (error is not None and is_cancellation(error)):
            self._external.hooks += (self._running.qualified_name,)
        self._running = None


def _flat(args: Sequence[Any], kwargs: Mapping[str, Any], *outcome: object) -> list[object]:
    return [*args, *kwargs, *kwargs.values(), *outcome]


def note_success() -> None:
    """The current call has had its effect, whatever it raises from here on."""
    call = current_call()
    if call is not None and call.external is not None:
        call.external.ending = "succeeded"


def safety_of(module: ModuleBase, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Safety:
    return module._safety(args, kwargs)


def held_externals(module: ModuleBase) -> Iterator[tuple[ModuleBase, bool]]:
    """The outermost external modules in a tree, each with whether it is safe to call twice."""
    seen, stack = {id(module)}, [(module, False)]
    while stack:
        one, idempotent = stack.pop()
        idempotent = idempotent or one.idempotent
        if one.external:
            yield one, idempotent
            continue
        for child in find_members(one).children:
            if id(child.value) not in seen:
                seen.add(id(child.value))
                stack.append((child.value, idempotent))


def held_safety(module: ModuleBase) -> Safety | None:
    """That of all the external modules in a tree together, or `None` if it has none."""
    found = [idempotent for _, idempotent in held_externals(module)]
    return None if not found else "idempotent" if all(found) else "effect"


def settings_of(module: ModuleBase) -> object:
    """An external module's settings, or a list of those that a `Batch` holds. `None` if unknown."""
    if not module.external:
        held = [settings_of(one) for one, _ in held_externals(module)]
        return None if not held or None in held else held
    try:
        # From the class, since a module may well have an attribute of its own by this name.
        method = getattr(type(module), "settings", None)
        settings = method(module) if callable(method) else None
    except Exception:
        log_failure(f"{module.name}.settings failed")
        return None
    return settings if isinstance(settings, dict) else None


def hook_names(module: ModuleBase) -> set[str]:
    return {hook.qualified_name for hooks in module._forward_hooks or () for hook in hooks}


def hands_over(module: ModuleBase) -> bool:
    """Whether its step runs in another context or process, as that of a `Batch` does."""
    return module._hands_over is not None


def is_batch(module: ModuleBase | None) -> bool:
    return module is not None and module._hands_over == "batch"


def keeps_arguments(module: ModuleBase) -> bool:
    """Whether it is known to change none of its arguments."""
    return module._keeps_arguments and module._forward_hooks is None


def runs_in_thread(module: ModuleBase | None) -> bool:
    return module is not None and module._runs_in_thread()
