"""The values that a tape keeps of a call: at its beginning, and at its end."""

import logging
from functools import partial
from typing import Any

from msgflux.nn.internal import argument_names, is_batch, keeps_arguments, members_of, settings_of
from msgflux.records._entry import Entry
from msgflux.runtime.internal import TrackedCall
from msgflux.values import Missing
from msgflux.values.internal import Policy, Snapshots, bytes_of, input_specs

_MOST_REPORTS = 1_000  # paths may be made from data
_reported: set[tuple[str, str]] = set()


def new_entry(call: TrackedCall, number: int, parent_id: int | None, path: str) -> Entry:
    """The entry of a call that begins, without its values."""
    module = call.module
    inputs = input_specs(argument_names(module), call.args, call.kwargs)
    entry = Entry(number, parent_id, call.name, path, inputs, call.start_ns)
    entry._position, entry._after_failure = call.position, call.after_failure
    if module is not None:
        entry.module_id, entry.params = id(module), members_of(module).parameter_names
        entry._role = "external" if module.external else "wrapper" if call.wrapper else None
    return entry


def at_begin(call: TrackedCall, snapshots: Snapshots, path: str) -> dict[str, Any]:
    module, report = call.module, partial(_report, call.name, path, snapshots.policy)
    data = snapshots.arguments(argument_names(module), call.args, call.kwargs, unstored=report)
    is_external = call.external is not None or is_batch(module)
    if is_external and (settings := settings_of(module)) is not None:
        data["settings"] = snapshots.of(settings, unstored=report)
    return data


def at_end(
    call: TrackedCall, snapshots: Snapshots, path: str, before: dict[str, Any]
) -> dict[str, Any]:
    if call.status in ("cancelled", "waiting"):
        return {}
    name, value = ("output", call.output) if call.error is None else ("error", call.error)
    data = {name: snapshots.of(value, unstored=partial(_report, call.name, path, snapshots.policy))}
    if call.external is None or keeps_arguments(call.module):
        return data
    after = snapshots.arguments(argument_names(call.module), call.args, call.kwargs)
    old, new = ([*enumerate(one["args"]), *one["kwargs"]] for one in (before, after))
    changed = [
        [name, now]
        for (_, then), (name, now) in zip(old, new, strict=True)
        if then is not now and bytes_of(then) != bytes_of(now)
    ]
    return {**data, "changed": changed} if changed else data


def shown_attributes(attributes: dict[str, Any], values: bool) -> dict[str, Any]:
    """For a tape or a log. A request's path is made from its arguments, so it counts as a value."""
    if values or "url.full" not in attributes:
        return attributes
    return {name: value for name, value in attributes.items() if name != "url.full"}


def _report(name: str, path: str, policy: Policy, missing: Missing) -> None:
    """Say now what a replay would find missing, while there is time to mend it."""
    if (missing.type, path) not in _reported and len(_reported) < _MOST_REPORTS:
        _reported.add((missing.type, path))
        logging.getLogger("msgflux").warning(
            "A tape cannot store the %s in the call of %s at %r (%s), so a replay that needs it "
            "will stop. Use plain data, or pass a live object in ExecutionContext(deps=[...]).",
            *(missing.type, policy.scrub(name), policy.scrub(path), missing.reason),
        )
