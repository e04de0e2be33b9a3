"""Follows a live run, call by call, and decides which calls the tape answers."""

import fnmatch
import functools
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

from msgflux.autodiff.internal import grad_scope
from msgflux.basics.internal import join_path
from msgflux.bridge.internal import Mode
from msgflux.errors import MsgfluxError, ReplayMismatch
from msgflux.nn import Module
from msgflux.nn.internal import (
    argument_names,
    innermost,
    is_wrapper,
    overrides_its_call,
    path_of,
    step_of,
)
from msgflux.records import Entry
from msgflux.records.internal import CallLog, decisions_of, values_of
from msgflux.replay._answers import Answers
from msgflux.replay._effects import Effects, refuse_redacted
from msgflux.replay._inputs import Inputs, fits, inputs_of
from msgflux.replay._recorded import ANYWHERE, TOP, RecordedCalls
from msgflux.replay._refusals import (
    differs,
    refuse_another_step,
    refuse_changed_arguments,
    refuse_incomplete,
)
from msgflux.replay._types import Rebuilder
from msgflux.runtime.internal import (
    Decisions,
    Interceptor,
    Place,
    Proceed,
    TrackedCall,
    current_scope,
    intercepting,
    new_run,
)

Answer = Callable[[Mode], Awaitable[Any]]

# For a flow module that the tape has no entry of: wait for nothing, and add no attempts.
_UNRECORDED: Decisions = {"attempts": 1}


class _MatchContext(NamedTuple):
    """How the calls inside a live one are matched."""

    caller: int  # the id of the entry among whose children they are sought
    whole: bool  # whether none of them may really reach outside


class Player(Interceptor):
    """The interceptor of one replay.

    Args:
        log: What the tape holds.
        root: The call to replay, or `None` for every outermost call.
        rebuild: Gives recorded values their classes.
        external: Globs of more paths to answer.
        resume: Whether what did not succeed is to really run.
        allow_redacted: Whether such a call may be given a value that was redacted.

    Attributes:
        failure: The first mismatch or refusal. It counts even if the pipeline catches it.
    """

    def __init__(
        self,
        log: CallLog,
        root: Entry | None,
        rebuild: Rebuilder,
        external: Sequence[str] = (),
        resume: bool = False,
        allow_redacted: bool = False,
    ) -> None:
        self.failure: MsgfluxError | None = None
        self._log = log
        self._root = root
        self._root_path = root.path if root else ""
        self._recorded = RecordedCalls(log.entries, root)
        self._answers = Answers(self._recorded, rebuild, self._stop)
        self._external = external
        self._allow_redacted = allow_redacted
        self._effects: Effects | None = None
        self._top = _MatchContext(TOP, whole=not resume)
        self._contexts: dict[int, _MatchContext] = {}  # by the id of the live call
        self._lock = threading.RLock()

    @contextmanager
    def playing(self) -> Iterator[None]:
        """The block whose calls this follows."""
        with new_run(), intercepting(self):
            yield

    async def intercept(self, call: TrackedCall, proceed: Proceed, mode: Mode) -> Any:
        answer = None
        if _innermost_player() is self:  # a replay inside a replay goes by its own tape
            with self._lock:
                try:
                    answer = self._answer_for(call)
                except MsgfluxError as error:
                    self._stop(error)
        return await (proceed() if answer is None else answer(mode))

    def needs_inner_calls(self, call: TrackedCall) -> bool:
        """False if a resume has nothing to answer, and nothing to refuse, inside a wrapper."""
        if _innermost_player() is not self:
            return False
        with self._lock:
            module, path, place = call.module, call.path, call.place
            if self._contexts[call.id].whole or self._guards_redacted():
                return True
            if self._effects is not None and self._effects.may_repeat(module):
                return True
            while (step := step_of(module)) is not None:
                place = place.in_call("", module.name, path, True)
                module, path = step, path_of(step, call.root, module, path)
                own = place.key_of(module.name, path, is_wrapper(module))
                if self._recorded.has_success_within(self._known_key(own, place, module)):
                    return True
            return False

    def _answer_for(self, call: TrackedCall) -> Answer | None:
        """What to run in place of the module and its hooks, if anything."""
        module: Module = call.module
        above, key = self._context_of(call), self._known_key(call.key, call.place, module)
        path = self._log.policy.scrub(join_path(self._root_path, call.path))
        external = module.external or (not call.wrapper and self._marked(key, call.path, path))

        @functools.cache
        def inputs() -> Inputs:
            names = argument_names(module)
            return inputs_of(self._log.snapshots.arguments(names, call.args, call.kwargs))

        entry, whole = self._match(above, key, inputs, external)
        caller = entry.id if entry is not None else above.caller if call.wrapper else ANYWHERE
        self._contexts[call.id] = _MatchContext(caller, whole)
        if (known := entry or self._recorded.first(key)) is not None:
            call.key = self._recorded.keys[known.id]
        if entry is not None and entry is self._root and overrides_its_call(module):
            refuse_changed_arguments(entry, inputs())
        if not whole:
            self._allow_real_call(call, entry, path, inputs, external)
            return None
        call.recorded = _UNRECORDED if entry is None else decisions_of(entry)
        if entry is None:
            if external:
                raise self._mismatch(module, path, above.caller, key, inputs())
            return None
        if external and call.path.rpartition(".")[2].isdigit():
            refuse_another_step(entry, call.name, path)
        if entry.status in ("cancelled", "running") and (external or entry is not self._root):
            return partial(self._answers.wait_to_be_cancelled, entry, path)
        if not (external or _is_merged(entry, module)):
            return None
        refuse_incomplete(entry, path)
        if not (external or fits(inputs_of(values_of(entry)), inputs())):
            raise differs(module, path, entry, inputs())
        if self._effects is not None:
            self._effects.answered.add(entry.id)
        return partial(self._answers.outcome, entry, module)

    def _context_of(self, call: TrackedCall) -> _MatchContext:
        """The context that the nearest module's call around this one has set."""
        caller = call.caller
        while caller is not None and caller.module is None:
            caller = caller.caller
        return self._top if caller is None else self._contexts.get(caller.id, self._top)

    def _known_key(self, key: str, place: Place, module: Module) -> str:
        """The key, or else the one that the module had if it was recorded outside the tree."""
        if self._recorded.first(key) is not None:
            return key
        by_name = place.key_for(innermost(module).name, module.name, is_wrapper(module))
        return key if self._recorded.first(by_name) is None else by_name

    def _marked(self, key: str, *paths: str) -> bool:
        """Whether `external=` names the call, by its path now or by the one that was recorded."""
        if (recorded := self._recorded.first(key)) is not None:
            paths = (*paths, recorded.path)
        return any(fnmatch.fnmatchcase(path, glob) for glob in self._external for path in paths)

    def _match(
        self, above: _MatchContext, key: str, inputs: Callable[[], Inputs], external: bool
    ) -> tuple[Entry | None, bool]:
        """The call's entry, and whether the call is to be replayed whole."""
        if external or not above.whole:
            for caller in (above.caller, ANYWHERE):
                entry = self._recorded.take_equal(caller, key, inputs, ok=not above.whole)
                if entry is not None:
                    return entry, True
            if external and above.whole:
                return None, True
        return self._recorded.take_nearest(above.caller, key, inputs), above.whole

    def _allow_real_call(
        self,
        call: TrackedCall,
        entry: Entry | None,
        path: str,
        inputs: Callable[[], Inputs],
        external: bool,
    ) -> None:
        """Raise if a resume may not really make this call."""
        if self._effects is None:  # the first call is the outermost
            self._effects = Effects(self._recorded, self._root_path, call.module)
        if external:
            if entry is None or entry.name != call.name:  # or else it is to be tried again
                self._effects.refuse_repeat(call, path, inputs)
            if self._guards_redacted():
                refuse_redacted(call, path)

    def _guards_redacted(self) -> bool:
        return self._answers.gave_redacted and not self._allow_redacted

    def _mismatch(
        self, module: Module, path: str, caller: int, key: str, inputs: Inputs
    ) -> MsgfluxError:
        left = self._recorded.untaken(caller, key) or self._recorded.untaken(ANYWHERE, key)
        if not left:
            reason = "no call there" if left is None else "no more calls there"
            return ReplayMismatch(
                f"{module.name} was called at {path!r}, but the tape has {reason}. The code takes "
                "another course than it did: record it again, or finish the run with resume.",
                path,
            )
        refuse_incomplete(left[0], path)
        return differs(module, path, left[0], inputs)

    def _stop(self, error: MsgfluxError) -> NoReturn:
        self.failure = self.failure or error
        raise error


def _innermost_player() -> Player | None:
    chain = current_scope.get().all_interceptors()
    return next((one for one in reversed(chain) if isinstance(one, Player)), None)


def _is_merged(entry: Entry, module: Module) -> bool:
    """Whether a `Batch` call has only its result on the tape, and no gradient calls for a rerun."""
    if "batch_size" not in decisions_of(entry):
        return False
    recording = grad_scope.get().recording is not None
    return not (recording and any(parameter.requires_grad for parameter in module.parameters()))
