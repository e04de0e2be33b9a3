"""How the recorded calls ended: which had an effect, and which failures the run got over."""

import bisect
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from msgflux.basics.internal import Json, relative
from msgflux.effects.internal import is_in_doubt
from msgflux.nn import Module
from msgflux.nn.internal import hands_over, held_safety, is_batch, safety_of
from msgflux.records import Entry
from msgflux.records.internal import (
    Fate,
    children_of,
    decisions_of,
    is_open,
    position_of,
    role_of,
    subtree,
    values_of,
)
from msgflux.replay._choices import Choices
from msgflux.replay._inputs import fingerprint, inputs_of, is_error_of
from msgflux.replay._types import Rebuilder
from msgflux.runtime.internal import Ending, External, Safety
from msgflux.values.internal import errors_in

CUT_OFF = ("cancelled", "running", "waiting")
SIDE_BY_SIDE = ("branch", "item")  # positions of which none waits for another


class Today:
    """What today's code says of recorded calls. It may know better than the tape.

    Args:
        module: The module that is replayed, if there is only one.
        root_path: Its path on the tape.
        choices: What the user has said.
        rebuild: Gives a recorded error its class.
    """

    def __init__(
        self, module: Module | None, root_path: str, choices: Choices, rebuild: Rebuilder
    ) -> None:
        self.root_path, self.choices, self.rebuild = root_path, choices, rebuild
        self._members: dict[tuple[str | None, str], list[Module]] = {}
        for path, member in () if module is None else module.named_modules():
            self._members.setdefault((path, member.name), []).append(member)

    def module_of(self, entry: Entry) -> Module | None:
        """A wrapper shares the path of its step, and as an agent's tool also its name."""
        alike = self._members.get((relative(entry.path, self.root_path), entry.name))
        return alike[0 if role_of(entry) == "wrapper" else -1] if alike else None

    def paths_of(self, entry: Entry) -> list[str]:
        inner = relative(entry.path, self.root_path)
        return [entry.path] if inner is None else [entry.path, inner]

    def is_live(self, entry: Entry) -> bool:
        return self.choices.is_live(self.paths_of(entry), self.module_of(entry))

    def safety_of(self, entry: Entry, has_children: bool) -> Safety | None:
        """`None` if the call is not external."""
        module = self.module_of(entry)
        recorded = None if entry._external is None else entry._external.safety
        if _is_keyed(entry):  # today's mark says no more than it did then
            return recorded
        if module is not None and module.external:
            values = values_of(entry)
            safety = safety_of(module, values["args"], dict(values["kwargs"]))
            # A hook may have added a key.
            return "if_equal" if (safety, recorded) == ("effect", "if_equal") else safety
        is_step = entry.module_id is not None and (role_of(entry) != "wrapper" or is_batch(module))
        marked = is_step and self.choices.is_external(self.paths_of(entry))
        if role_of(entry) == "external" or marked:
            return recorded or "effect"
        if has_children:
            return None
        # A Batch, or a Remote whose replica gave no answer, stands for the calls inside it.
        held = held_safety(module) if module is not None and hands_over(module) else None
        return held if entry._after_failure is None else recorded and (held or recorded)

    def ending_of(self, entry: Entry) -> Ending:
        if entry.status == "running":
            return "in_doubt"
        if entry._external is not None:
            return entry._external.ending
        if entry.status == "ok":
            return "succeeded"
        if entry.status == "cancelled" or "lost" in decisions_of(entry):
            return "in_doubt"
        error = self.rebuild.lenient(values_of(entry).get("error"))
        return "failed" if isinstance(error, Exception) and not is_in_doubt(error) else "in_doubt"


class History:
    """The calls inside one, or else all those on a tape.

    Attributes:
        externals: By id, what is known of each external call.
        effects: The calls that had an effect, or may have.
    """

    def __init__(self, entries: Sequence[Entry], root: Entry | None, today: Today) -> None:
        self.children, self.root = children_of(entries), root
        self.entries = list(entries if root is None else subtree(root, self.children))
        self.by_id = {entry.id: entry for entry in self.entries}
        self.externals = dict(self._externals(today))
        self.effects = [entry for entry in self.entries if self.had_effect(entry)]

    def _externals(self, today: Today) -> Iterator[tuple[int, External]]:
        repeatable: set[int | None] = set()  # the idempotent modules' calls, and all inside them
        for entry in self.entries:
            module = today.module_of(entry)
            safety = today.safety_of(entry, bool(self.children.get(entry.id)))
            declared = safety == "idempotent" if module is None else module.idempotent
            covered = entry.parent_id in repeatable
            if declared or covered:
                repeatable.add(entry.id)
            if safety is not None:
                if covered or (declared and not _is_keyed(entry)):
                    safety = "idempotent"
                recorded = entry._external or External(safety)
                yield entry.id, replace(recorded, safety=safety, ending=today.ending_of(entry))

    def had_effect(self, entry: Entry) -> bool:
        return entry.id in self.externals and self.externals[entry.id].had_effect

    def inside(self, entry: Entry) -> Iterator[Entry]:
        """The entry, and all those inside it."""
        return subtree(entry, self.children)

    def around(self, entry: Entry | None) -> Iterator[Entry]:
        """The entry, and then each of its callers."""
        while entry is not None:
            yield entry
            entry = None if entry.parent_id is None else self.by_id.get(entry.parent_id)

    def effect_came_after(self, entry: Entry) -> bool:
        return self._last_effect_ns > entry.start_ns

    @cached_property
    def _last_effect_ns(self) -> int:
        return max((effect.start_ns for effect in self.effects), default=0)

    def was_cut_off(self, entry: Entry) -> bool:
        """Whether a call was cancelled with the whole run, and not by something inside the run."""
        return all(
            one.status in CUT_OFF and not any(self._followers(one)) for one in self.around(entry)
        )

    def is_settled(self, entry: Entry) -> bool:
        """Whether a resume gives the call the outcome that it had."""
        return entry.status == "ok" or self.fates[entry.id] == "handled"

    def is_binding(self, entry: Entry) -> bool:
        """False for a call that a resume may simply make again."""
        return self.fates[entry.id] != "open" or self.had_effect(entry)

    def holds_binding(self, entry: Entry) -> bool:
        """Whether the call, or one inside it, is binding."""
        return any(map(self.is_binding, self.inside(entry)))

    @cached_property
    def fates(self) -> dict[int, Fate]:
        """By id. A call that succeeded counts as handled, and so do the failures inside it."""
        fates: dict[int, Fate] = {}
        for entry in self.entries:
            above = "open" if entry.parent_id is None else fates.get(entry.parent_id, "open")
            if entry._fate is not None:
                fates[entry.id] = entry._fate
            elif entry.status == "ok" or above == "handled":
                fates[entry.id] = "handled"
            else:
                fates[entry.id] = self._fate_among_siblings(entry) or above
        return fates

    def compensations(self, entry: Entry) -> list[Entry]:
        """The calls made while handling the error of this one, which ended the run."""
        return [later for one in self.around(entry) for later in self._followers(one)]

    def cleanups(self) -> Iterator[Entry]:
        """Idempotent calls that may have undone an effect, while a caller handled its own error."""
        since = min((effect.start_ns for effect in self.effects), default=math.inf)
        for children in (self.children.get(key, ()) for key in self._fatal):
            if all(one.status == "ok" for one in children):
                handling = (one for one in children if one._after_failure and one.start_ns > since)
                inside = (one for call in handling for one in self.inside(call))
                yield from (o for o in inside if o.id in self.externals and not self.had_effect(o))

    def _fate_among_siblings(self, entry: Entry) -> Fate | None:
        """`None` if its caller did not go on from it."""
        if position_of(entry) == "tool" and is_error_of(_error_of(entry), "msgflux:ToolError"):
            return "handled"
        for later in self._followers(entry):
            in_vain = later.status != "ok" and not any(map(self.had_effect, self.inside(later)))
            if position_of(later) in ("attempt", "alternative"):
                if not in_vain:
                    return "handled"
            elif later._after_failure is False:  # then it may be a task that ran beside this call
                alike = later.path == entry.path or (in_vain and _failed_alike(later, entry))
                if not alike and not self._ended_the_run(entry):
                    return "handled"
            elif not self._ended_the_run(entry):
                if not (in_vain and _is_repeat(later, entry)):
                    return "handled"
            elif not in_vain:
                # If the handler itself broke off, a resume goes on with that.
                failures = (one for one in self._followers(entry) if one.status != "ok")
                return "handled" if any(map(self._ended_the_run, failures)) else "compensated"
        return None

    def _followers(self, entry: Entry) -> Iterator[Entry]:
        """The calls that its caller began after it had ended, and that reached outside."""
        # An agent goes on only from a tool's error, and a turn's tools run side by side.
        if entry is not self.root and not is_open(entry) and position_of(entry) != "tool":
            siblings, end = self._reaching_out.get(entry.parent_id, []), end_of(entry)
            first = bisect.bisect_left(siblings, end, key=lambda one: one.start_ns)
            later = (siblings[index] for index in range(first, len(siblings)))
            yield from (one for one in later if one is not entry)

    @cached_property
    def _reaching_out(self) -> dict[int | None, list[Entry]]:
        """By caller and in order, the calls that are or hold an external one, but for fan-outs'."""
        holders = {one.id: one for key in self.externals for one in self.around(self.by_id[key])}
        in_turn = (one for one in holders.values() if position_of(one) not in SIDE_BY_SIDE)
        return children_of(sorted(in_turn, key=lambda one: one.start_ns))

    def _ended_the_run(self, entry: Entry) -> bool:
        """Whether its error is the one that the outermost call raised, or led to that."""
        if entry.status == "error":
            return entry.id in self._fatal
        failed = next((one for one in self.around(entry) if one.status == "error"), None)
        if failed is None:
            return True
        # The error of a deadline has the cancellation as its cause.
        cancelled = any("Cancelled" in kind for kind, _ in errors_in(_error_of(failed)))
        return (cancelled or failed.id != entry.parent_id) and self._ended_the_run(failed)

    @cached_property
    def _fatal(self) -> set[int]:
        """Errors are known by class and message. Of siblings with equal ones, it is the last."""
        last = None if self.root is None else _error_of(self.root)
        chain = Counter((kind, repr(message)) for kind, message in errors_in(last))
        fatal, seen = set(), Counter[object]()
        for entry in reversed(self.entries):
            kind, message = next(errors_in(_error_of(entry)), ("", None))
            seen[mark := (entry.parent_id, kind, repr(message))] += 1
            # `raise ... from None` leaves the class alone.
            if seen[mark] <= chain[kind, repr(message)] + chain[kind, "None"]:
                fatal.add(entry.id)
        return fatal


def _is_keyed(entry: Entry) -> bool:
    return entry._external is not None and entry._external.keyed


def _error_of(entry: Entry) -> Json:
    error: Json = values_of(entry).get("error")
    return error


def end_of(entry: Entry) -> int:
    return entry.start_ns + entry.duration_ns


def _failed_alike(later: Entry, entry: Entry) -> bool:
    return next(errors_in(_error_of(later)), None) == next(errors_in(_error_of(entry)), None)


def _is_repeat(later: Entry, entry: Entry) -> bool:
    """Whether it is a further attempt, made by a loop of the user's own."""
    inputs = {fingerprint(inputs_of(values_of(one))) for one in (later, entry)}
    return later.path == entry.path and len(inputs) == 1
