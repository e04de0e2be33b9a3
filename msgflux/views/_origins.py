"""Where each error began. A tape keeps no exceptions, so this is told from what it says of them."""

from collections.abc import Sequence

from msgflux.records import Entry
from msgflux.records.internal import children_of, decisions_of, values_of
from msgflux.values.internal import errors_in

_FRAMES = 10  # an error's summary keeps only this many, the innermost
_OWN_FAILURES = ("expired", "refused")  # the decisions after which a flow module itself raises


def origins(entries: Sequence[Entry]) -> dict[int, Entry]:
    """For each failed entry's id, the entry in which that error began."""
    failed = [entry for entry in entries if entry.error is not None]
    children = children_of(failed)
    found: dict[int, Entry] = {}
    for entry in reversed(failed):  # children first
        source = _source(entry, children[entry.id])
        if source is not None and found[source.id] is source and _raised_alike(entry, source):
            source = None
        found[entry.id] = entry if source is None else found[source.id]
    return {entry.id: found[entry.id] for entry in failed}


def _source(entry: Entry, failed: list[Entry]) -> Entry | None:
    """The child whose error this call passed on, if it did."""
    decisions = decisions_of(entry)
    if any(map(decisions.get, _OWN_FAILURES)):
        return None
    if (label := entry.attributes.get("flow.failed")) is not None:
        failed = [child for child in failed if _label(child) == label]
    alike = [child for child in failed if _may_be_same(entry, child)]
    if not alike:
        return None
    # Of calls made in turn, such as attempts, the last one's error is raised. Of calls made
    # together, it is the error that came first.
    last = max(reversed([one for one in alike if _end(one) <= _end(entry)] or alike), key=_start)
    return min((one for one in alike if one is last or _end(one) > last.start_ns), key=_end)


def _label(entry: Entry) -> object:
    return entry.attributes.get("flow.branch", entry.attributes.get("flow.item"))


def _may_be_same(caller: Entry, child: Entry) -> bool:
    if caller.error is None or child.error is None or caller.error[:2] != child.error[:2]:
        return False
    outer, inner = caller.error.frames, child.error.frames
    if not outer or not inner or outer == inner:  # then the frames cannot tell
        return _of_its_class(caller) <= _of_its_class(child)
    # A block in a `@contextmanager` sees the generator's frame, which Python then takes out again.
    if child.module_id is None and inner[1:] and _function(inner[0]) not in map(_function, outer):
        inner = inner[1:]
    return outer[-len(inner) :] == inner  # a traceback grows only at its outer end


def _raised_alike(caller: Entry, origin: Entry) -> bool:
    """Whether the same code raised in both. In passing an error on, it would have added a frame."""
    if caller.error is None or caller.error != origin.error or caller.name != origin.name:
        return False
    frames = caller.error.frames
    if caller.module_id is None or not 0 < len(frames) < _FRAMES:
        return False
    return _function(frames[0])[1] in ("forward", "aforward", caller.name)


def _of_its_class(entry: Entry) -> int:
    """How many errors of its class an error's chain has. One that wraps another has one more."""
    classes = [name for name, _ in errors_in(values_of(entry).get("error"))]
    return classes.count(classes[0]) if classes else 0


def _function(frame: str) -> tuple[str, str]:
    place, _, name = frame.rpartition(" in ")
    return place.rpartition(":")[0], name


def _start(entry: Entry) -> int:
    return entry.start_ns


def _end(entry: Entry) -> int:
    return entry.start_ns + entry.duration_ns
