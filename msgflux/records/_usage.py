"""The tokens that recorded calls used."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgflux.records._entry import Entry
from msgflux.runtime.internal import TokenTally

_TOTAL = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")  # the others are in these
_MOST = 2**53  # an attribute may be any number, even infinity


def own_usage(entries: Sequence[Entry]) -> Iterator[tuple[Entry, Mapping[str, int]]]:
    """Each call, with the usage attributes that no call inside it has counted."""
    tallies: dict[int | None, TokenTally] = defaultdict(TokenTally)
    for entry in reversed(entries):  # children first
        parent = tallies[entry.parent_id]
        yield entry, tallies[entry.id].close(entry.attributes, entry.replayed, parent)


def usage_of(entries: Sequence[Entry]) -> Counter[str]:
    """The same, summed over the calls."""
    used = Counter[str]()
    for _, own in own_usage(entries):
        used.update(own)
    return used


def total_tokens(usage: Mapping[str, int]) -> int:
    return sum(int(min(usage.get(name, 0), _MOST)) for name in _TOTAL)
