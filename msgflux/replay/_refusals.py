"""Why a recorded call cannot answer a live one."""

from msgflux.basics.internal import Json
from msgflux.errors import ReplayMismatch, TapeError
from msgflux.nn import Module
from msgflux.records import Entry
from msgflux.records.internal import values_of
from msgflux.replay._inputs import Inputs, fits, inputs_of, tagged
from msgflux.values.internal import first_difference


def differs(module: Module, path: str, entry: Entry, inputs: Inputs) -> ReplayMismatch:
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


def refuse_another_step(entry: Entry, name: str, path: str) -> None:
    """A position, unlike an attribute, passes to another step when one is added or removed."""
    if not fits(entry.name, name):
        raise ReplayMismatch(
            f"{name} was called at {path!r}, but the tape has {entry.name} there. Keep the steps "
            "where they were recorded. If it was only renamed, set its `name`.",
            path,
        )


def refuse_incomplete(entry: Entry, path: str) -> None:
    # Events matter only if a stream listens.
    needed = [value for name, value in values_of(entry).items() if name != "events"]
    refuse_missing(needed, f"The call of {entry.name} at {path!r}")


def refuse_missing(snapshot: Json, what: str) -> None:
    for part in tagged(snapshot, "missing"):
        raise TapeError(
            f"{what} cannot be replayed: the {part.get('type')} in it was not recorded "
            f"({part.get('reason')}). Use values that a tape can store, and record again."
        )


def refuse_changed_arguments(root: Entry, inputs: Inputs) -> None:
    """A tape has the arguments as an override passed them on, and a replay runs that again."""
    if not fits(inputs_of(values_of(root)), inputs):
        raise TapeError(
            f"{root.name} changes its arguments in its own __call__ or acall, so the tape lacks "
            "the ones that it was given. Change them in a pre-hook, and record again."
        )
