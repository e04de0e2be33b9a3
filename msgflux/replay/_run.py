"""One replay, from the checks before it to its verdict."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgflux.basics.internal import relative
from msgflux.bridge.internal import SYNC, Mode, is_cancellation, refuse_to_stall
from msgflux.errors import EventLoopError, TapeError, UsageError
from msgflux.nn import Module
from msgflux.nn.internal import call_step, step_of
from msgflux.records import Entry
from msgflux.records.internal import CallLog, role_of, values_of
from msgflux.replay._inputs import tagged
from msgflux.replay._player import Player
from msgflux.replay._refusals import refuse_missing
from msgflux.replay._types import Rebuilder
from msgflux.runtime import ExecutionContext
from msgflux.values.internal import REDACTED


async def run_again(
    tape: CallLog,
    module: Module,
    mode: Mode,
    *,
    resume: bool,
    entry: Entry | None = None,
    external: Iterable[str] = (),
    types: Iterable[Any] = (),
    allow_redacted: bool = False,
) -> Any:
    if not isinstance(module, Module):
        raise UsageError(f"A replay runs a module instance, not {module!r}.")
    if isinstance(external, str) or isinstance(types, type):
        raise UsageError('external= and types= take lists: external=["lookup.*"], types=[Order].')
    check_whole(tape)
    root = entry_to_replay(tape, entry)
    module = _owner(tape, root, module)
    values = values_of(root)
    arguments = [values["args"], values["kwargs"]]
    refuse_missing(arguments, f"The call of {root.name}")
    if not allow_redacted and any(tagged(arguments, "redacted")):
        raise TapeError(
            f"Some of the arguments of {root.name} were redacted, so it would not run as it did. "
            "Pass allow_redacted=True to run it with '[redacted]' in their place."
        )
    rebuild = Rebuilder(tape.classes, types, module)
    args, kwargs = rebuild(arguments)
    player = Player(tape, root, rebuild, tuple(external), resume, allow_redacted)
    try:
        with ExecutionContext(metadata=tape.metadata), player.playing():
            output = await call_step(module, mode, tuple(args), dict(kwargs))
    except BaseException as error:
        if player.failure in (None, error) or is_cancellation(error):
            if mode is SYNC and isinstance(error, EventLoopError):  # which tells of `acall`
                method = "resume" if resume else "replay"
                refuse_to_stall(f"The {method} of {root.name}", f"await tape.a{method}(...)")
            raise
    if player.failure is not None:
        raise player.failure
    return output


def check_whole(tape: CallLog) -> None:
    if not tape.values:
        raise TapeError(
            "This tape has no values, only specs, so there is nothing to answer calls with. "
            "Record with mf.Tape(values=True) or FlightRecorder(..., values=True)."
        )
    if tape.dropped:
        raise TapeError(
            f"This tape has dropped {tape.dropped} entries, which a replay may need. Record with a "
            "higher max_entries or, if its file is cut short, copy that again."
        )


def entry_to_replay(tape: CallLog, entry: Entry | None) -> Entry:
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


def _owner(tape: CallLog, root: Entry, module: Module) -> Module:
    """The module itself, or its submodule that the entry belongs to."""
    candidates = [module, *(one for path, one in module.named_modules() if path == root.path)]
    recorded = root
    for entry in tape.entries:
        if role_of(recorded) == "wrapper" and entry.parent_id == recorded.id:
            recorded = entry
    for candidate in candidates:
        if recorded.name in _names(candidate) and _resembles(tape, root, candidate):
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


def _resembles(tape: CallLog, root: Entry, module: Module) -> bool:
    """False if the recorded call used submodules, and this module has none of them."""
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
    return not used or any(
        name in today.get(path, ()) if path[-1].isdigit() else path in today for path, name in used
    )
