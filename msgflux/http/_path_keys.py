"""Finds the keys in the path of a `base_url`, as bots, webhooks and gateways have them."""

import re
from collections.abc import Iterator
from itertools import pairwise
from urllib.parse import unquote

_SHORTEST = 12  # below this, a segment that is no word is likelier an id
_BEFORE_KEY = re.compile(r"(?i)(?:api[-_]?)?keys?|tokens?|secrets?")
_BEFORE_ID = re.compile(
    r"(?i)(?:account|customer|database|deployment|endpoint|location|model|org|organization|project"
    r"|repo|subscription|tenant|user|workspace|zone)s"
)
_WORD = re.compile(
    r"[A-Za-z][a-z]{1,23}(?:[A-Z][a-z]{2,14}|By|Id|Of|To){0,5}\d{0,2}"  # chat, getUserById, oauth2
    r"|v\d+[a-z]*\d*|\d{0,8}|\w{1,3}|(?:\d+x)?\d+[bBkKmM]"  # v1beta1, 2024, 4o, 8x7b
)
_BOT = re.compile(r"bot(\d+:.+)")


def keys_in(path: str) -> Iterator[str]:
    """Each key as it is sent, and in the forms in which a server might repeat it."""
    for before, segment in pairwise(path.split("/")):
        text = unquote(segment)
        if bot := _BOT.fullmatch(text):
            yield bot[1]
        if bot or _is_key(text, before):
            yield from (segment, text, re.split("[:=]", text.rstrip("="))[-1])


def _is_key(segment: str, before: str) -> bool:
    if _BEFORE_KEY.fullmatch(before) and not _WORD.fullmatch(segment):
        return True
    # After `auth` may come a short key, but also a route, such as `password-reset`.
    if (len(segment) < _SHORTEST and before.lower() != "auth") or _BEFORE_ID.fullmatch(before):
        return False
    return not all(map(_WORD.fullmatch, re.split(r"[-_.:]", segment)))
