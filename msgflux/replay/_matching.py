"""Finds the entry that a live call corresponds to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgflux.autodiff.internal import grad_scope
from msgflux.basics.internal import join_path
from msgflux.effects.internal import digest_of_inputs, target_of
from msgflux.nn import Module
from msgflux.nn.internal import (
    argument_names,
    hands_over,
    held_safety,
    innermost,
    is_batch,
    is_wrapper,
    path_of,
    safety_of,
    step_of,
)
from msgflux.records import Entry
from msgflux.records.internal import CallLog, values_of
from msgflux.replay._history import History, Today
from msgflux.replay._inputs import Inputs, equals, fingerprint, fits, inputs_of
from msgflux.replay._recorded import ANYWHERE, TOP, RecordedCalls
from msgflux.runtime.internal import Place, Safety, TrackedCall
from msgflux.values.internal import REDACTED, Policy, Snapshots


@dataclass(eq=False, slots=True)
class Match:
    """A live call, and what the tape has at its place.

    Attributes:
        above: That of the module's call around it. Above the outermost is one for the whole run.
        paths: Its path on the tape, and then any others that it is known by.
        position: The kind of its position among its caller's calls.
        shown: Its arguments, as a tape would store them.
        names: The names of its positional arguments.
        redact: What errors must leave out of its arguments, if those are stored whole.
        safety: `None` unless it is external.
        entry: Its recorded call. For one that is not external, the nearest will do.
        was_external: Whether the tape has an external call where it is none. It has no entry then.
        is_equal: Whether that has the same inputs.
        is_ambiguous: Whether it has no entry, but a call that the tape cannot tell from it has one.
        caller: The id of the entry among whose children the calls inside it are sought.
        idempotent: Whether it, or a call around it, is safe to make twice.
        covered: Whether `live=` covers it.
        live: The same, but in an evaluation that must name a call which is not idempotent.
        stands: Whether it is part of a model's reply to an agent that was asked the same.
        outside: Whether it is, or is inside, an external call that is really made.
        ran: Whether its module really ran.
        stubbed: If a stub has answered it, the recorded calls that the run goes on without.
        after_stop: Whether the run had stopped by the time that it ended.
    """

    above: Match | None = None
    name: str = ""
    paths: list[str] = field(default_factory=list)
    key: str = ""
    position: str | None = None
    inputs: Inputs = field(default_factory=dict)
    shown: dict[str, Any] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    redact: Policy | None = None
    safety: Safety | None = None
    entry: Entry | None = None
    was_external: bool = False
    is_equal: bool = False
    is_ambiguous: bool = False
    caller: int = TOP
    idempotent: bool = False
    covered: bool = False
    live: bool = False
    stands: bool = False
    outside: bool = False
    ran: bool = False
    stubbed: Sequence[Entry] | None = None
    after_stop: bool = False

    @property
    def path(self) -> str:
        return self.paths[0]

    @property
    def is_live_read(self) -> bool:
        """Whether it may really be made, and is safe to make twice."""
        return self.live and self.safety == "idempotent"

    @property
    def group(self) -> tuple[int, str]:
        """What the recorded calls at its place are filed under."""
        return TOP if self.above is None else self.above.caller, self.key


class Matcher:
    """The matches of one replay or resume.

    Attributes:
        matches: By the id of the live call.
    """

    def __init__(
        self,
        log: CallLog,
        entries: list[Entry],
        history: History,
        today: Today,
        resume: bool,
        redact: Policy | None,
    ) -> None:
        self._redact = redact
        first = history.holds_binding if resume else lambda entry: False
        self._fits = equals if log.policy.keeps_secrets else fits
        self.recorded = RecordedCalls(entries, history.root, first, self._fits)
        self.matches: dict[int, Match] = {}
        self._log, self._history, self._today, self._resume = log, history, today, resume
        self._snapshots = Snapshots(log.policy, log.classes)
        self._top = Match(entry=history.root)
        self._first_alike: dict[tuple[str, str], tuple[object, str]] = {}

    def match(self, call: TrackedCall) -> Match:
        module: Module = call.module
        above, key = self._above(call), self._known_key(call.key, call.place, module)
        first = self.recorded.first(key)
        paths = [self._log.policy.scrub(join_path(self._today.root_path, call.path)), call.path]
        paths += [] if first is None else [first.path]
        names = argument_names(module)
        arguments = self._snapshots.arguments(names, call.args, call.kwargs)
        position = None if call.position is None else call.position.kind
        match = Match(above, call.name, paths, key, position, inputs_of(arguments), arguments)
        match.names, match.redact = names, self._redact
        match.idempotent, match.outside = above.idempotent or module.idempotent, above.outside
        match.covered = above.covered or self._today.choices.is_live(paths, module)
        match.stands = self._resume and (above.stands or (position == "turn" and above.is_equal))
        safety = self._safety_of(call, paths, first)
        match.safety = safety and ("idempotent" if match.idempotent else safety)
        match.live = match.covered and self._may_be_live(match, module)
        was_external = first is not None and first.id in self._history.externals
        match.was_external = was_external and safety is None and not hands_over(module)
        match.entry = entry = None if match.was_external else self._take(match)
        match.is_equal = entry is not None and self._fits(inputs_of(values_of(entry)), match.inputs)
        match.is_ambiguous = (
            self._resume and match.safety is not None and self._is_ambiguous(match, call)
        )
        match.caller = entry.id if entry is not None else above.caller if call.wrapper else ANYWHERE
        call.key = self.recorded.stored_key(key) if entry is None else self.recorded.keys[entry.id]
        self.matches[call.id] = match
        return match

    def has_binding_step(self, call: TrackedCall) -> bool:
        """Whether a resume must heed a recorded call of the step inside this wrapper."""
        module, path, place = call.module, call.path, call.place
        # The keys of a call that was recorded without the wrapper do not derive from its seed.
        is_new = self.recorded.first(self.matches[call.id].key) is None
        while (step := step_of(module)) is not None:
            place = place.in_call("", module.name, path, True)
            module, path = step, path_of(step, call.root, module, path)
            key = self._known_key(
                place.key_of(module.name, path, is_wrapper(module)), place, module
            )
            left = self.recorded.untaken(ANYWHERE, key)
            inside = (one for entry in left for one in self._history.inside(entry))
            if any(self._history.is_binding(one) or (is_new and one._key_seed) for one in inside):
                return True
        return False

    def _may_be_live(self, match: Match, module: Module) -> bool:
        choices = self._today.choices
        if choices.trial is None or match.outside or match.safety == "idempotent":
            return True
        return choices.names_as_live(match.paths, module)

    def _is_ambiguous(self, match: Match, call: TrackedCall) -> bool:
        """A tape does not show secrets, nor which of two modules outside the tree was called."""
        inputs = fingerprint(match.inputs)
        secrets = digest_of_inputs(call.args, call.kwargs) if REDACTED in inputs else ""
        own = target_of(call.module), secrets
        if match.entry is not None:
            self._first_alike.setdefault((match.key, inputs), own)
        return match.entry is None and self._first_alike.get((match.key, inputs), own) != own

    def _above(self, call: TrackedCall) -> Match:
        caller = call.caller
        while caller is not None and caller.module is None:
            caller = caller.caller
        return self._top if caller is None else self.matches.get(caller.id, self._top)

    def _known_key(self, key: str, place: Place, module: Module) -> str:
        """The key, or else the one that the module had if it was recorded outside the tree."""
        if self.recorded.first(key) is not None:
            return key
        by_name = place.key_for(innermost(module).name, module.name, is_wrapper(module))
        return key if self.recorded.first(by_name) is None else by_name

    def _safety_of(self, call: TrackedCall, paths: list[str], first: Entry | None) -> Safety | None:
        module: Module = call.module
        if module.external:
            return safety_of(module, call.args, call.kwargs)
        is_whole = is_batch(module) and not _has_gradients(module)
        if (is_whole or not call.wrapper) and self._today.choices.is_external(paths):
            return "effect"
        if not is_whole or (first is None and not self._resume):
            return None
        if first is not None and self._history.children.get(first.id):  # it had run alone
            return None
        recorded = None if first is None else self._history.externals.get(first.id)
        return held_safety(module) or (None if recorded is None else recorded.safety)

    def _take(self, match: Match) -> Entry | None:
        recorded, (caller, key) = self.recorded, match.group
        if (entry := recorded.take_equal(caller, key, match.inputs)) is not None:
            return entry
        if match.safety is None:
            return recorded.borrow(caller, key)
        if match.stands and (reply := recorded.next_left(caller, key)) is not None:
            return recorded.take(reply)
        return recorded.take_equal(ANYWHERE, key, match.inputs)


def _has_gradients(module: Module) -> bool:
    recording = grad_scope.get().recording is not None
    return recording and any(parameter.requires_grad for parameter in module.parameters())
