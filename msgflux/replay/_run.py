"""One replay or resume, from the checks before it to its verdict."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, TypedDict

from msgflux.basics.internal import join_path, relative
from msgflux.bridge.internal import SYNC, Mode, guard, is_cancellation, refuse_to_stall
from msgflux.effects.internal import KeySource
from msgflux.errors import EventLoopError, TapeError, UsageError
from msgflux.nn import Module
from msgflux.nn.internal import call_step, step_of
from msgflux.records import Entry
from msgflux.records.internal import CallLog, Recorder, role_of, values_of
from msgflux.replay._choices import Choices
from msgflux.replay._inputs import adds_redacted, comparable, is_error_of
from msgflux.replay._memory import remember
from msgflux.replay._player import Player
from msgflux.replay._stops import lack_in, redacted_result
from msgflux.replay._trial import Trial
from msgflux.replay._types import Rebuilder
from msgflux.runtime import ExecutionContext
from msgflux.values.internal import REDACTED, VERBATIM, encode, tagged

_resuming: set[CallLog] = set()


class ReplayOptions(TypedDict, total=False):
    entry: Entry | None
    external: Iterable[str]
    live: Iterable[str | Module]
    stubs: Mapping[str, Callable[..., Any]] | None
    types: Iterable[Any]
    allow_redacted: bool


async def run_again(
    tape: CallLog,
    module: Module,
    mode: Mode,
    *,
    resume: bool,
    trial: Trial | None = None,
    entry: Entry | None = None,
    external: Iterable[str] = (),
    live: Iterable[str | Module] = (),
    stubs: Mapping[str, Callable[..., Any]] | None = None,
    types: Iterable[Any] = (),
    allow_redacted: bool = False,
) -> Any:
    if not isinstance(module, Module):
        raise UsageError(f"A replay runs a module instance, not {module!r}.")
    if isinstance(types, type):
        raise UsageError("types= takes lists of classes, such as [Order].")
    choices = Choices(external, live, stubs, trial)
    check_whole(tape)
    root = entry_to_replay(tape, entry)
    module = owner_of(tape, root, module)
    if trial is None:  # an evaluation checks them against all its tapes
        choices.check(*paths_and_names(tape, root, module))
    rebuild = Rebuilder(tape.classes, types, module)
    args, kwargs = _arguments(root, rebuild, allow_redacted)
    with _alone(tape) if resume else nullcontext():
        player = Player(
            tape, root, module, rebuild, choices, resume=resume, allow_redacted=allow_redacted
        )
        memory = _remembering(tape, player) if resume else nullcontext()
        keys = KeySource(tape.id, {one._key_seed for one in player.history.entries})
        try:
            with keys, memory, player.playing():
                output = await call_step(module, mode, tuple(args), dict(kwargs))
        except BaseException as error:
            if player.failure in (None, error) or is_cancellation(error):
                if mode is SYNC and isinstance(error, EventLoopError):  # which tells of `acall`
                    method = "resume" if resume else "replay"
                    refuse_to_stall(f"The {method} of {root.name}", f"await tape.a{method}(...)")
                raise
    if player.failure is not None:
        raise player.failure
    if (source := player.answers.gave_redacted) is not None and not allow_redacted:
        recorded = comparable(values_of(root).get("output"))
        if adds_redacted(recorded, comparable(encode(output, VERBATIM))):
            raise redacted_result(source)
    return output


@contextmanager
def _alone(tape: CallLog) -> Iterator[None]:
    """Refuses a resume that would not know of all that other resumes have done."""
    if any(
        is_error_of(values_of(one).get("error"), "msgflux:ReplayMismatch") for one in tape.entries
    ):
        raise TapeError(
            "This is a tape of a replay or a resume that stopped, so it lacks the calls that were "
            "not reached. Resume the tape that was being resumed."
        )
    if tape.lacks_patterns:
        raise TapeError(
            "This tape was redacted with patterns, which its file does not hold, so what a resume "
            "adds to it would not be. Pass that redactor: mf.Tape.load(path, redact=redactor)."
        )
    with guard.lock:
        if tape in _resuming:
            raise TapeError(
                "This tape is already being resumed, and both would make the same calls. Wait "
                "until that resume has ended."
            )
        _resuming.add(tape)
    try:
        yield
    finally:
        _resuming.discard(tape)


@contextmanager
def _remembering(tape: CallLog, player: Player) -> Iterator[None]:
    run = CallLog(values=True, max_entries=sys.maxsize, policy=tape.policy)
    try:
        with ExecutionContext(hooks=[Recorder(run)]):
            yield
    finally:
        run.close()
        remember(tape, run, player)


def _arguments(root: Entry, rebuild: Rebuilder, allow_redacted: bool) -> Any:
    arguments = [values_of(root)["args"], values_of(root)["kwargs"]]
    if (lack := lack_in(arguments, f"The call of {root.name}")) is not None:
        raise TapeError(lack)
    if not allow_redacted and any(tagged(arguments, "redacted")):
        raise TapeError(
            f"Some of the arguments of {root.name} were redacted, so it would not run as it did. "
            "Pass allow_redacted=True to run it with '[redacted]' in their place."
        )
    return rebuild(arguments)


def paths_and_names(tape: CallLog, root: Entry, module: Module) -> tuple[set[str], set[str]]:
    """Those of all the calls that a choice could name."""
    known = [*((one.path, one.name) for one in (*tape.entries, *tape.resumed))]
    known += [(relative(path, root.path) or "", name) for path, name in known]
    for path, member in module.named_modules():
        known += [(path, member.name), (join_path(root.path, path), member.name)]
    return {path for path, _ in known}, {name for _, name in known}


def check_whole(tape: CallLog) -> None:
    if not tape.values:
        raise TapeError(
            "This tape has no values, only specs, so there is nothing to answer calls with. "
            "Record with mf.Tape(values=True) or FlightRecorder(..., values=True)."
        )
    if tape.dropped > tape.trimmed:
        raise TapeError(
            f"This tape has dropped {tape.dropped} entries, which a replay may need. Record with a "
            "higher max_entries or, if its file is cut short, copy that again."
        )


def entry_to_replay(tape: CallLog, entry: Entry | None) -> Entry:
    root = _chosen_entry(tape, entry)
    if root._partial:
        raise TapeError(
            f"The call of {root.name} ran too long for the flight recorder to keep all of it. "
            "Choose a call inside it with entry=, such as the one that failed."
        )
    return root


def _chosen_entry(tape: CallLog, entry: Entry | None) -> Entry:
    if entry is not None:
        if not isinstance(entry, Entry) or tape.by_id.get(entry.id) is not entry:
            raise UsageError("entry= takes one of this tape's entries, such as tape.find(path)[0].")
        if entry.module_id is None:
            raise TapeError(f"{entry.name} is a traced block. Choose a module's entry inside it.")
        return entry
    inside_module: set[int | None] = set()
    outermost = []
    for one in tape.entries:
        if one.parent_id in inside_module:
            inside_module.add(one.id)
        elif one.module_id is not None:
            inside_module.add(one.id)
            outermost.append(one)
    if len(outermost) != 1:
        raise TapeError(
            f"A replay runs one call, but this tape has {len(outermost)} outermost module calls. "
            "Choose one with entry=, or record each request on a tape of its own."
        )
    return outermost[0]


def owner_of(tape: CallLog, root: Entry, module: Module) -> Module:
    """The module itself, or its submodule that the entry belongs to."""
    inner = (one for path, one in module.named_modules() if path and path == root.path)
    likeness = {one: _likeness(tape, root, one) for one in (*inner, module)}
    recorded = root
    for entry in tape.entries:
        is_question = entry._external is not None and entry._external.safety == "wait"
        if role_of(recorded) == "wrapper" and entry.parent_id == recorded.id and not is_question:
            recorded = entry
    for candidate in sorted(likeness, key=likeness.__getitem__, reverse=True):
        if recorded.name in _names(candidate) and likeness[candidate]:
            return candidate
    found = list(_names(module))[-1]
    has = "other submodules" if found == recorded.name else f"been given {found}"
    raise TapeError(
        f"This tape is from another pipeline: it recorded {recorded.name}, and the replay has "
        f"{has}. Pass the module that was recorded. If it was only renamed, set its `name`."
    )


def _names(module: Module) -> Iterator[str]:
    """Those of a module's wrappers, and then its own."""
    yield module.name
    if (step := step_of(module)) is not None:
        yield from _names(step)


def _likeness(tape: CallLog, root: Entry, module: Module) -> float:
    """The share of the submodules used by the recorded call that this module has."""
    today: dict[str, set[str]] = {}
    for path, submodule in module.named_modules():
        today.setdefault(path, set()).add(submodule.name)
    within, used = {root.id}, []
    for entry in tape.entries:
        if entry.parent_id in within:
            within.add(entry.id)
            path = relative(entry.path, root.path) or ""
            # A path that ends with the module's name is that of a module outside the tree.
            in_tree = path and not path.endswith(entry.name) and REDACTED not in path
            if in_tree and entry.module_id is not None and role_of(entry) != "wrapper":
                used.append((path, entry.name))
    names = {name for path, there in today.items() if path for name in there}

    def share(path: str, name: str) -> float:
        in_place = name in today.get(path, ()) if path[-1].isdigit() else path in today
        return 1 if in_place else 0.5 * (name in names)  # it may have moved

    return sum(share(*one) for one in used) / len(used) if used else 1
