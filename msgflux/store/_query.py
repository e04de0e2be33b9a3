"""What a search asks for, checked."""

import datetime as dt
import math
import re
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, TypedDict

from msgflux.basics.internal import choice, encodable, number
from msgflux.errors import ArgumentError, UsageError
from msgflux.store._facts import facts_of
from msgflux.views.internal import STATUSES

Moment = dt.datetime | dt.date | dt.timedelta | float | str

LATEST = 2**63 - 1  # the largest number that SQLite holds
_AGE = re.compile(r"(\d+(?:\.\d+)?) ?([smhdw])", re.IGNORECASE)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_EPOCH = dt.datetime.fromtimestamp(0, dt.UTC)


class Filters(TypedDict, total=False):
    text: str | None
    where: Mapping[str, Any] | None
    status: str | None
    error: str | type[BaseException] | None
    since: Moment | None
    until: Moment | None
    slower_than: float | None
    has_feedback: bool | str | None


class Query:
    """Takes the arguments of `TapeStore.find`. Its times are in nanoseconds.

    Attributes:
        any_of: If it is set, keys and values of which a tape's metadata must have one.
        latest_wakes: Whether to leave out the tapes of durable runs that have gone on since.
    """

    def __init__(
        self,
        text: str | None = None,
        where: Mapping[str, Any] | None = None,
        status: str | None = None,
        error: str | type[BaseException] | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        slower_than: float | None = None,
        has_feedback: bool | str | None = None,
    ) -> None:
        if not isinstance(text, str | None):
            raise UsageError(
                f"A search takes text, not {type(text).__name__}. For metadata, write "
                'where={"request_id": "r1"}.'
            )
        self.text = (text or "").strip()
        self.facts = {} if where is None else facts_of(where)
        self.status = None if status is None else choice("status", status, STATUSES)
        self.errors = None if error is None else [*_names(error)]
        self.since = 0 if since is None else _time_ns("since", since)
        self.until = LATEST if until is None else _time_ns("until", until)
        self.slower_than = None if slower_than is None else number("slower_than", slower_than) * 1e9
        self.any_of: list[tuple[str, str]] | None = None
        if not isinstance(has_feedback, bool | str | None):
            raise UsageError(f"has_feedback= takes a bool or a value's name, not {has_feedback!r}.")
        self.has_feedback, self.latest_wakes = has_feedback, False

    def between(self, after: int | None, before: int | None) -> None:
        """Narrow it to the tapes between two places in the index, which are times."""
        self.since = self.since if after is None else max(self.since, after + 1)
        self.until = self.until if before is None else min(self.until, before)


def _names(error: object) -> Iterator[str]:
    """A tape has only the name of an error's class."""
    if isinstance(error, str):
        yield encodable(error)
    elif isinstance(error, type) and issubclass(error, BaseException):
        yield error.__name__
        for subclass in type.__subclasses__(error):
            yield from _names(subclass)
    else:
        raise UsageError(f"error= takes an exception's class or its name, not {error!r}.")


def _time_ns(name: str, given: object) -> int:
    try:
        moment = _parsed(given.strip()) if isinstance(given, str) else given
        if isinstance(moment, dt.timedelta):
            moment = dt.datetime.now(dt.UTC) - abs(moment)
        elif isinstance(moment, dt.date) and not isinstance(moment, dt.datetime):
            moment = dt.datetime.combine(moment, dt.time())
        if isinstance(moment, dt.datetime):
            aware = moment if moment.tzinfo else moment.astimezone()
            return max(0, min((aware - _EPOCH) // dt.timedelta(microseconds=1) * 1000, LATEST))
        if isinstance(moment, Real) and not isinstance(moment, bool) and not math.isnan(moment):
            return int(max(0, min(float(moment) * 1e9, LATEST)))
    except (ValueError, OverflowError, OSError):
        pass
    raise ArgumentError(
        f"{name} takes a time such as 2030-01-31 or 2030-01-31T09:30, or an age such as 30m, 12h "
        f"or 7d, not {given!r}."
    )


def _parsed(text: str) -> dt.datetime | dt.timedelta:
    if age := _AGE.fullmatch(text):
        return dt.timedelta(**{_UNITS[age[2].lower()]: float(age[1])})
    return dt.datetime.fromisoformat(text)
