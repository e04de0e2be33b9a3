"""Follows a live run, call by call, and answers its external calls from a script."""

from __future__ import annotations

import fnmatch
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import anyio

from msgflux.autodiff.internal import grad_scope
from msgflux.basics.internal import join_path
from msgflux.bridge.internal import SYNC, Mode
from msgflux.errors import MsgfluxError, ReplayMismatch, TapeError
from msgflux.nn import Module
from msgflux.nn.internal import path_of
from msgflux.records import Entry
from msgflux.records.internal import CallLog, values_of
from msgflux.replay._effects import Effects, refuse_redacted
from msgflux.replay._inputs import fits, inputs_of, tagged
from msgflux.replay._places import Spot
from msgflux.replay._recorded import ANYWHERE, TOP, RecordedCalls, by_name, known_by
from msgflux.replay._refusals import differs, refuse_another_step, refuse_incomplete, refuse_missing
from msgflux.replay._types import Rebuilder
from msgflux.runtime import Call, ExecutionContext, ForwardHooks, aemit, annotate, emit
from msgflux.runtime.internal import Answer, is_listening
from msgflux.values.internal import argument_names

# For a flow module that the tape has no entry of: wait for nothing, and add no attempts.
_UNRECORDED = {"flow.attempts": 1}


class _Frame(NamedTuple):
    """What is known of one live call."""

    root: Module | None = None
    module: Module | None = None
    path: str = ""
    spot: Spot = Spot()
    caller: int = TOP  # the entry among whose children the calls inside this one are sought
    entry: Entry | None = None
    whole: bool = True  # whether nothing inside it may really reach outside


class Player:
    """The interceptor of one replay.

    Args:
        log: The tape's.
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
        self._script = RecordedCalls(log.entries, root)
        self._rebuild = rebuild
        self._external = external
        self._allow_redacted = allow_redacted
        self._gave_redacted = False
        self._effects: Effects | None = None
        self._top = _Frame(whole=not resume)
        self._frames: dict[int, _Frame] = {}
        self._lock = threading.RLock()

    def context(self, metadata: Mapping[str, Any] | None = None) -> ExecutionContext:
        """The block whose calls this follows."""
        # With any observer at all, calls get records, and so pass the interceptor.
        context = ExecutionContext(hooks=[ForwardHooks()], metadata=metadata)
        context._interceptor = self
        return context

    def intercept(self, call: Call) -> Answer | None:
        with self._lock:
            try:
                return self._intercept(call)
            except MsgfluxError as error:
                self._fail(error)

    def timing(self, call: Call) -> Mapping[str, Any] | None:
        frame = self._frames.get(call.id)
        if frame is None or not frame.whole:
            return None
        return _UNRECORDED if frame.entry is None else frame.entry.attributes

    def runs_afresh(self, call: Call) -> bool:
        """Whether a resume has nothing to answer, and nothing to refuse, inside a wrapper's call.

        Such a call may run in another process, where this cannot follow it.
        """
        with self._lock:
            frame, module = self._frames[call.id], call.module
            if frame.whole or self._guards_redacted():
                return False
            if self._effects is not None and self._effects.may_repeat(module):
                return False
            path, spot = frame.path, frame.spot
            while module._wraps:
                caller, module = module, module.step
                path = path_of(module, frame.root or caller, caller, path)
                place, spot = self._place(module, {}, spot, path)
                if self._script.has_success_within(place):
                    return False
            return True

    def _guards_redacted(self) -> bool:
        return self._gave_redacted and not self._allow_redacted

    def _intercept(self, call: Call) -> Answer | None:
        module: Module = call.module
        above, path = self._locate(call)
        place, spot = self._place(module, call.attributes, above.spot, path)
        shown = self._log.policy.scrub(join_path(self._root_path, path))
        external = module.external or (not module._wraps and self._marked(place, path, shown))

        @functools.cache
        def inputs() -> Any:
            return inputs_of(
                self._log.snapshots.arguments(argument_names(module), call.args, call.kwargs)
            )

        entry, whole = self._match(above, place, inputs, external)
        caller = entry.id if entry is not None else above.caller if module._wraps else ANYWHERE
        self._frames[call.id] = _Frame(
            above.root or module, module, path, spot, caller, entry, whole
        )
        if not whole:
            if self._effects is None:  # the first call is the outermost
                self._effects = Effects(self._script, self._root_path, module)
            if external:
                if entry is None or entry.name != call.name:  # or else it is to be tried again
                    self._effects.refuse_repeat(call, shown, inputs)
                if self._guards_redacted():
                    refuse_redacted(call, shown)
            return None
        if entry is None:
            if external:
                raise self._mismatch(module, shown, above.caller, place, inputs())
            return None
        if external and path.rpartition(".")[2].isdigit():
            refuse_another_step(entry, call.name, shown)
        if entry.status in ("cancelled", "running") and (external or entry is not self._root):
            return functools.partial(self._wait_to_be_cancelled, entry, shown)
        if not (external or _is_merged(entry, module)):
            return None
        refuse_incomplete(entry, shown)
        if not (external or fits(inputs_of(values_of(entry)), inputs())):
            raise differs(module, shown, entry, inputs())
        if self._effects is not None:
            self._effects.answered.add(entry.id)
        self._rebuild.unsearched.append(module)
        return functools.partial(self._answer, entry)

    def _locate(self, call: Call) -> tuple[_Frame, str]:
        """The frame of the nearest module's call above, and this call's path within the replay."""
        caller, blocks = call.parent, list[str]()
        while caller is not None and caller.id not in self._frames and caller.module is None:
            blocks.insert(0, caller.name)
            caller = caller.parent
        above = self._top if caller is None else self._frames.get(caller.id, self._top)
        root = above.root
        if root is None:
            return above, ""
        caller_path = functools.reduce(join_path, blocks, above.path)
        if blocks:
            above = above._replace(spot=above.spot._replace(block=caller_path))
        return above, path_of(call.module, root, None if blocks else above.module, caller_path)

    def _place(
        self, module: Any, attributes: Mapping[str, Any], spot: Spot, path: str
    ) -> tuple[int, Spot]:
        """The call is filed by its path or, if it was recorded outside the tree, by its name."""
        name, wraps = module.name, module._wraps
        keys = ["" if self._root else by_name(name, wraps)]
        if spot.place:
            keys = [known_by(path, name, spot, "", wraps=wraps), by_name(name, wraps)]
            # Its caller may have been swapped out of the tree while the request was under way.
            keys.append(module._describe_step() if wraps else name)
        options = [
            self._script.places.enter(spot, path, name, attributes, wraps=wraps, known_by=key)
            for key in keys
        ]
        return next((option for option in options if self._script.has(option[0])), options[0])

    def _marked(self, place: int, *paths: str) -> bool:
        if (recorded := self._script.path_at(place)) is not None:
            paths = (*paths, recorded)
        return any(fnmatch.fnmatchcase(path, glob) for glob in self._external for path in paths)

    def _match(
        self, above: _Frame, place: int, inputs: Callable[[], Any], external: bool
    ) -> tuple[Entry | None, bool]:
        """The call's entry, and whether the call is to be replayed whole."""
        script = self._script
        if external or not above.whole:
            for caller in (above.caller, ANYWHERE):
                entry = script.take_equal(caller, place, inputs, ok=not above.whole)
                if entry is not None:
                    return entry, True
            if external and above.whole:
                return None, True
        return script.take_nearest(above.caller, place, inputs), above.whole

    def _mismatch(
        self, module: Module, path: str, caller: int, place: int, inputs: Any
    ) -> MsgfluxError:
        left = self._script.untaken(caller, place) or self._script.untaken(ANYWHERE, place)
        if not left:
            reason = "no call there" if left is None else "no more calls there"
            return ReplayMismatch(
                f"{module.name} was called at {path!r}, but the tape has {reason}. The code takes "
                "another course than it did: record it again, or finish the run with resume.",
                path,
            )
        refuse_incomplete(left[0], path)
        return differs(module, path, left[0], inputs)

    async def _answer(self, entry: Entry, mode: Mode) -> Any:
        await mode.checkpoint()
        if "flow.batch_size" in entry.attributes:  # so a tape of this run shows why no step ran
            annotate(**{"flow.batch_size": entry.attributes["flow.batch_size"]})
        await self._repeat_events(entry, mode)
        values = values_of(entry)
        if entry.status == "ok":
            return self._decode(values.get("output"))
        error = self._decode(values.get("error"))
        if not isinstance(error, BaseException):
            self._fail(TapeError(f"The error of {entry.name} is not on the tape. Record it again."))
        error.add_note("This error was replayed from a tape.")
        raise error

    async def _wait_to_be_cancelled(self, entry: Entry, path: str, mode: Mode) -> NoReturn:
        await self._repeat_events(entry, mode)
        seconds = entry.duration_ns / 1e9
        await mode.settle(anyio.sleep(seconds + 1), f"The replay of {entry.name}")
        self._fail(
            ReplayMismatch(
                f"{entry.name} at {path!r} was cancelled after {seconds:.3f} s, so the tape has no "
                "result for it, and nothing has cancelled it now. If the whole request was "
                "cancelled, this is as far as it got; resume goes on from here.",
                path,
            )
        )

    async def _repeat_events(self, entry: Entry, mode: Mode) -> None:
        for _, type, snapshot in self._script.events(entry) if is_listening() else ():
            data = self._decode(snapshot)
            if mode is SYNC:
                emit(data, type=type)
            else:
                await aemit(data, type=type)

    def _decode(self, snapshot: Any) -> Any:
        with self._lock:
            try:
                refuse_missing(snapshot, "An event")
                self._gave_redacted |= any(tagged(snapshot, "redacted"))
                return self._rebuild(snapshot)
            except TapeError as error:
                self._fail(error)

    def _fail(self, error: MsgfluxError) -> NoReturn:
        self.failure = self.failure or error
        raise error


def _is_merged(entry: Entry, module: Module) -> bool:
    """Whether a `Batch` call has only its result on the tape, and no gradient calls for a rerun."""
    if "flow.batch_size" not in entry.attributes:
        return False
    recording = grad_scope.get().recording is not None
    return not (recording and any(parameter.requires_grad for parameter in module.parameters()))
