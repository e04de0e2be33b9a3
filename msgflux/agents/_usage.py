"""Tokens, summed over a tape."""

from collections import Counter, defaultdict

from msgflux.errors import TapeError, UsageError
from msgflux.models import Usage
from msgflux.models.internal import USAGE_ATTRIBUTES
from msgflux.tape import Tape

_COUNTED = ("chat", "embeddings", "invoke_agent")


def usage(tape: Tape) -> Usage:
    """The tokens of every model call on a tape, at any depth. It needs no recorded values.

    Calls that a tape answered used none, and are left out.

    A model of your own is counted when an agent calls it. Otherwise it must annotate
    `gen_ai.operation.name` (`"chat"` or `"embeddings"`), `gen_ai.usage.input_tokens` and
    `gen_ai.usage.output_tokens`.

    Raises:
        TapeError: If the tape dropped entries, so that the sum would be too low.
    """
    if not isinstance(tape, Tape):
        raise UsageError(f"usage takes a Tape, not {type(tape).__name__}.")
    if tape.dropped:
        raise TapeError(
            f"This tape dropped {tape.dropped:,} calls, whose tokens are unknown. "
            "Record with a higher max_entries."
        )
    # By parent: the tokens below it that its own figure covers, and those that it does not.
    covered: dict[int | None, Counter[str]] = defaultdict(Counter)
    besides: dict[int | None, Counter[str]] = defaultdict(Counter)
    answered: set[int | None] = set()  # calls whose figures would count what a tape answered
    for entry in reversed(tape.entries):  # children first
        facts, own = entry.attributes, Counter[str]()
        operation = facts.get("gen_ai.operation.name")
        if (entry.replayed or entry.id in answered) and operation != "invoke_agent":
            answered.add(entry.parent_id)
        if operation in _COUNTED and entry.id not in answered:
            own.update({key: facts.get(name) or 0 for key, name in USAGE_ATTRIBUTES.items()})
        inside, others = covered.pop(entry.id, Counter()), besides.pop(entry.id, Counter())
        total = (own | inside) + others if operation == "invoke_agent" else own | inside + others
        (covered if "flow.turn" in facts else besides)[entry.parent_id].update(total)
    return Usage(**sum([*covered.values(), *besides.values()], Counter[str]()))
