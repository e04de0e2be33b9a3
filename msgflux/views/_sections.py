"""What the viewer shows of a selected call: titled sections of named values."""

from collections.abc import Iterable, Iterator, Mapping

from msgflux.basics.internal import Json, encodable
from msgflux.records import Entry
from msgflux.records.internal import arguments_of, has_values, values_of
from msgflux.values import Spec
from msgflux.values.internal import Policy, encode, spec_text
from msgflux.views._chat import is_own
from msgflux.views._node_maker import SHORT, NodeMaker
from msgflux.views._nodes import Ref
from msgflux.views._parts import Part, Shown, named, response_in

Section = tuple[str, list[tuple[str, Ref]]]  # a value that is alone in its section has no name


class Sections:
    """Makes the sections of each call, and the nodes that they refer to."""

    def __init__(self, maker: NodeMaker, policy: Policy) -> None:
        self._maker, self._policy = maker, policy
        self._names: dict[str, str] = {}

    def name(self, text: str) -> str:
        """Values are redacted as they are recorded, but names are not."""
        if text not in self._names:
            self._names[text] = encodable(self._policy.scrub(text))
        return self._names[text]

    def of(self, entry: Entry, metadata: Mapping[str, object]) -> list[Section]:
        """`metadata` is the tape's, for the call that is to show it."""
        values = values_of(entry)
        events = [(self.name(kind), data) for _, kind, data in values.get("events", ())]
        own_metadata = None if entry.parent_id is None else values.get("metadata")
        sections = [
            *(self._recorded(entry) if has_values(entry) else self._specs(entry)),
            ("Attributes", self._facts(entry.attributes)),
            ("Settings", self._alone(values.get("settings"))),
            ("Metadata", self._facts(metadata) or self._alone(own_metadata)),
            ("Events", self._alone(named(f"{len(events):,} in all", events) if events else None)),
        ]
        return [section for section in sections if section[1]]

    def _recorded(self, entry: Entry) -> Iterator[Section]:
        values, arguments = values_of(entry), arguments_of(entry)
        output = [("", self._maker.value(values["output"]))] if "output" in values else []
        yield "Response", self._alone(response_in(values.get("error")))
        if arguments and _is_chat(entry):
            yield "Chat", [("", self._maker.chat(arguments[0][1]))]
            yield "Reply", output
            yield "Other inputs", self._named(arguments[1:])
        else:
            yield "Inputs", self._named(arguments)
            yield "Output", output
        yield "Arguments as it left them", self._named(values.get("changed", ()))
        if _says_more(values.get("error"), entry):
            yield "Exception", self._alone(values["error"])

    def _specs(self, entry: Entry) -> Iterator[Section]:
        for title, specs in (("Inputs", entry.inputs), ("Outputs", entry.outputs)):
            yield title, [(self.name(spec.name), self.name(spec_text(spec))) for spec in specs]

    def types(self, specs: Iterable[Spec]) -> str:
        return ", ".join(self.name(spec_text(spec)) for spec in specs)

    def _named(self, pairs: Iterable[tuple[object, Json]]) -> list[tuple[str, Ref]]:
        return [(self.name(str(name)), self._maker.value(value)) for name, value in pairs]

    def _alone(self, shown: Shown) -> list[tuple[str, Ref]]:
        return [("", self._maker.value(shown))] if shown else []

    def _facts(self, facts: Mapping[str, object]) -> list[tuple[str, Ref]]:
        """Attributes and metadata are held as values, and not as snapshots."""
        return [
            (self.name(str(key)), self._fact(encode(value, self._policy, key=key)))
            for key, value in list(facts.items())
        ]

    def _fact(self, snapshot: Json) -> Ref:
        if isinstance(snapshot, str) and len(snapshot) <= SHORT:  # it needs no quotes here
            return self._maker.value(Part("code", text=snapshot))
        return self._maker.value(snapshot)


def _says_more(error: Json, entry: Entry) -> bool:
    """Whether an error's snapshot has anything that its summary lacks."""
    match error:
        case {"cause": _} | {"context": _}:
            return True
        case {"message": message, "args": [] | [str()], "attributes": held} if entry.error:
            return bool(held) or message != entry.error.message
    return error is not None


def _is_chat(entry: Entry) -> bool:
    """A model of the user's own may state no operation, but it too returns a `Reply`."""
    operation = entry.attributes.get("gen_ai.operation.name")
    return str(operation) == "chat" or is_own(values_of(entry).get("output"), "Reply")
