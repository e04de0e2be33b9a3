"""The words of a tape and of a query, for SQLite's full-text search."""

import re
import unicodedata
from collections.abc import Iterator

from msgflux.basics.internal import Json, encodable
from msgflux.records.internal import CallLog, values_of
from msgflux.values.internal import VERBATIM, encode, texts_in

# Marks are parts of words, since scripts such as Devanagari write their vowels with them.
TOKENIZER = "unicode61 remove_diacritics 2 categories 'L* N* M* Co So'"

# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no space between words, and no one puts any
# around an emoji. So each such character counts as a word, and a query for several is a phrase.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
    "\u00a9\u00ae\u00b0\u2190-\u2bff\ufe0f\ufffd\U0001f000-\U0001faff]"
)


def words_of(log: CallLog) -> str:
    return _plain("\n".join(texts_in(_searched(log))))


def matching(query: str) -> str:
    """An expression that wants each word of the query, and takes none for an operator."""
    words = (_plain(word).replace('"', '""') for word in query.split())
    return " ".join(f'"{word}"' for word in words)


def _searched(log: CallLog) -> Iterator[Json]:
    yield [log.id, encode(log.metadata, VERBATIM)]
    for entry in log.entries:
        yield [entry.name, entry.path, *(entry.error or ())[:2]]
        if entry.attributes:
            yield encode([*entry.attributes.values()], VERBATIM)
        values = values_of(entry)
        yield [values.get(name) for name in ("args", "kwargs", "output", "error")]
        yield [data for _, _, data in values.get("events", ())]


def _plain(text: str) -> str:
    text = encodable(text).replace("\0", " ")
    if text.isascii():
        return text
    return _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text).casefold())
