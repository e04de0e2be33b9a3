"""Follows a live run, call by call, and answers its external calls from a script."""

from __future__ import annotations

import fnmatch
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import anyio

from msgflux.autodiff._scope import current_scope as gradient_scope
from msgflux.errors import MsgfluxError, ReplayMismatch, TapeError
from msgflux.nn._module import Module
from msgflux.nn._paths import path_of
from msgflux.runtime._call import Call, join_path
from msgflux.runtime._events import aemit, emit, is_listening
from msgflux.runtime._intercept import Answer
from msgflux.runtime._modes import SYNC, Mode
from msgflux.tape._compare import first_difference
from msgflux.tape._entry import Entry
from msgflux.tape._log import CallLog
from msgflux.tape._replay._effects import Effects, refuse_redacted
from msgflux.tape._replay._inputs import fits, inputs_of, tagged
from msgflux.tape._replay._places import Spot
from msgflux.tape._replay._script import ANYWHERE, TOP, Script, by_name, known_by, values_of
from msgflux.tape._replay._types import Rebuilder
from msgflux.tape._spec import argument_names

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
        self._script = Script(log.entries, root)
        self._rebuild = rebuild
        self._external = external
        self._allow_redacted = allow_redacted
        self._gave_redacted = False
        self._effects: Effects | None = None
        self._top = _Frame(whole=not resume)
        self._frames: dict[int, _Frame] = {}
        self._lock = threading.RLock()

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

    def _intercept(self, call: Call) -> Answer | None:
        module: Module = call.module
        above, path = self._locate(call)
        place, spot = self._place(call, above, path)
        shown = self._log.redactor._scrub(join_path(self._root.path if self._root else "", path))
        external = module.external or (not module._wraps and self._marked(path, shown))

        @functools.cache
        def inputs() -> Any:
            return inputs_of(self._log.arguments(argument_names(module), call.args, call.kwargs))

        entry, whole = self._match(above, place, inputs, external)
        caller = entry.id if entry is not None else above.caller if module._wraps else ANYWHERE
        self._frames[call.id] = _Frame(
            above.root or module, module, path, spot, caller, entry, whole
        )
        if not whole:
            if self._effects is None:  # the first call is the outermost
                self._effects = Effects(self._script, self._root.path if self._root else "", module)
            if external:
                if entry is None or entry.name != call.name:  # or else it is to be tried again
                    self._effects.refuse_repeat(call, shown, inputs)
                if self._gave_redacted and not self._allow_redacted:
                    refuse_redacted(call, shown)
            return None
        if entry is None:
            if external:
                raise self._mismatch(module, shown, above.caller, place, inputs())
            return None
        if external and path.rpartition(".")[2].isdigit():
            _refuse_another_step(entry, call.name, shown)
        if entry.status in ("cancelled", "running") and (external or entry is not self._root):
            return functools.partial(self._wait_to_be_cancelled, entry, shown)
        if not (external or _is_merged(entry, module)):
            return None
        _refuse_incomplete(entry, shown)
        if not (external or fits(inputs_of(values_of(entry)), inputs())):
            raise _differs(module, shown, entry, inputs())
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

    def _place(self, call: Call, above: _Frame, path: str) -> tuple[int, Spot]:
        """The call is filed by its path or, if it was recorded outside the tree, by its name."""
        wraps, spot = call.module._wraps, above.spot
        keys = ["" if self._root else by_name(call.name, wraps)]
        if spot.place:
            keys = [known_by(path, call.name, spot, "", wraps=wraps), by_name(call.name, wraps)]
            # Its caller may have been swapped out of the tree while the request was under way.
            keys.append(call.module._describe_step() if wraps else call.name)
        options = [
            self._script.places.enter(
                spot, path, call.name, call.attributes, wraps=wraps, known_by=key
            )
            for key in keys
        ]
        return next((option for option in options if self._script.has(option[0])), options[0])

    def _marked(self, *paths: str) -> bool:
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
        _refuse_incomplete(left[0], path)
        return _differs(module, path, left[0], inputs)

    async def _answer(self, entry: Entry, mode: Mode) -> Any:
        await mode.checkpoint()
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
    recording = gradient_scope.get().recording is not None
    return not (recording and any(parameter.requires_grad for parameter in module.parameters()))


def _differs(module: Module, path: str, entry: Entry, inputs: Any) -> ReplayMismatch:
    recorded = inputs_of(values_of(entry))
    names = [spec.name for spec in entry.inputs][: len(recorded["args"])]
    difference = first_difference(recorded["kwargs"], inputs["kwargs"], "kwargs")
    if len(names) != len(inputs["args"]):
        difference = first_difference(recorded["args"], inputs["args"], "args") or difference
    else:
        differences = map(first_difference, recorded["args"], inputs["args"], names)
        difference = next(filter(None, differences), difference)
    difference = difference or "a response's headers or an array's layout"
    return ReplayMismatch(
        f"{module.name} at {path!r} was called with other inputs than the tape has: {difference}. "
        "If they depend on a clock, a random number or a cache, read that through an external "
        "module.",
        path,
    )


def _refuse_another_step(entry: Entry, name: str, path: str) -> None:
    """A position, unlike an attribute, passes to another step when one is added or removed."""
    if not fits(entry.name, name):
        raise ReplayMismatch(
            f"{name} was called at {path!r}, but the tape has {entry.name} there. Keep the steps "
            "where they were recorded. If it was only renamed, set its `name`.",
            path,
        )


def _refuse_incomplete(entry: Entry, path: str) -> None:
    # Events matter only if a stream listens.
    needed = [value for name, value in values_of(entry).items() if name != "events"]
    refuse_missing(needed, f"The call of {entry.name} at {path!r}")


def refuse_missing(snapshot: Any, what: str) -> None:
    for part in tagged(snapshot, "missing"):
        raise TapeError(
            f"{what} cannot be replayed: a {part.get('type')} in it was not recorded "
            f"({part.get('reason')}). Use values that a tape can store, and record again."
        )
