"""Tokens, summed over a tape."""

from msgflux.errors import TapeError, UsageError
from msgflux.models import Usage
from msgflux.models.internal import USAGE_ATTRIBUTES
from msgflux.records.internal import usage_of
from msgflux.tape import Tape


def usage(tape: Tape) -> Usage:
    """The tokens of every model call on a tape, at any depth. It needs no recorded values.

    Calls that a tape answered used none, and are left out.

    A model of your own is counted when an agent calls it. Otherwise it must annotate
    `gen_ai.usage.input_tokens` and `gen_ai.usage.output_tokens`.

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
    used = usage_of(tape.entries)
    return Usage(**{field: used[name] for field, name in USAGE_ATTRIBUTES.items()})
