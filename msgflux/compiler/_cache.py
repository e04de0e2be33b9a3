"""Finds the plan that fits a call, or makes a new one."""

import threading
from collections.abc import Hashable

from msgflux.autodiff.internal import is_recording
from msgflux.compiler._facts import Facts
from msgflux.compiler._program import Input
from msgflux.compiler._tracing import Plan, make_plan, signature_of
from msgflux.nn import Module
from msgflux.nn.internal import Args, Kwargs

MAX_SIGNATURES = 32
MAX_STATES = 4  # for each signature: training and evaluation, say


class Cache:
    """The plans of one step, by its arguments' shapes and by the state that it reads."""

    def __init__(self, step: Module) -> None:
        self._step = step
        self._plans: dict[Hashable, tuple[Plan, ...]] = {}
        self._lock = threading.Lock()
        self._misses = 0

    def find(self, args: Args, kwargs: Kwargs) -> tuple[Plan, list[Input]]:
        """The plan for a call, and the call's arrays."""
        inputs: list[Input] = []
        shapes = signature_of((*args, *kwargs.values()), inputs, [])
        signature = (shapes, is_recording(), *kwargs)  # dropout may depend on the recording
        for plan in self._plans.get(signature, ()):
            if plan.facts.hold():
                return plan, inputs
        plan = kept = make_plan(self._step, args, kwargs)
        # Once, another thread may have changed the state. Twice, it is the function that does.
        self._misses = 0 if plan.facts.hold() else self._misses + 1
        if self._misses == 1:
            return plan, inputs  # kept, it would skip the change whenever the old state came back
        if self._misses:
            kept = Plan(Facts(), reason="changes a value that it reads.")
        with self._lock:
            self._plans[signature] = (kept, *self._plans.pop(signature, ()))[:MAX_STATES]
            if len(self._plans) > MAX_SIGNATURES:
                del self._plans[next(iter(self._plans))]
        return plan, inputs
