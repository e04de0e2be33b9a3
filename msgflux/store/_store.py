"""The store that users hold."""

import itertools
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from msgflux.basics.internal import count
from msgflux.errors import TapeError
from msgflux.store._facts import facts_of_tape
from msgflux.store._feedback import Feedback, add_items, item_of
from msgflux.store._folder import absolute
from msgflux.store._index import Found, Index, Problem, database_of
from msgflux.store._query import Moment, Query
from msgflux.tape import Tape
from msgflux.tape.internal import read_tape
from msgflux.values import Redactor
from msgflux.values.internal import policy_of

Notify = Callable[[str], None]

_SIMPLE = (str, int, float, type(None))  # equal values of other types may differ as text


class Catalog:
    """A folder's index and its feedback, together. It tells `notify` of what it cannot read.

    Attributes:
        feedback: As it stood at the latest search.
    """

    def __init__(
        self, directory: str | os.PathLike[str], notify: Notify, redact: Redactor | None = None
    ) -> None:
        self.path, self._notify, self._redact = absolute(directory), notify, redact
        self._policy = policy_of(redact)
        self._database, self.feedback = database_of(self.path), Feedback(self.path)

    def add_feedback(self, items: Iterable[tuple[Mapping[str, Any], Mapping[str, Any]]]) -> None:
        """Each item is a request's metadata, and the values for it. All are stored, or none."""
        add_items(self.path, [item_of(where, values, self._policy) for where, values in items])

    def index(self) -> Index:
        """For several searches that answer one request, so that the folder is listed only once."""
        return Index(self.path, self._database)

    def search(
        self,
        query: Query,
        index: Index | None = None,
        *,
        oldest_first: bool = False,
        notify: Notify | None = None,
    ) -> Iterator[Found]:
        self.feedback = feedback = self.feedback.refreshed()
        if query.has_feedback:  # so that the index passes over most of the others
            query.any_of = [min(item.where.items()) for item in feedback.items]
        found = (index or self.index()).search(query, oldest_first=oldest_first)
        return _wanted(found, feedback, query.has_feedback, notify or self._notify)

    def load(self, name: str) -> Tape:
        """The tape in a file of the folder, with its feedback."""
        tape = Tape(redact=self._redact)
        read_tape(tape, os.path.join(self.path, name))  # if it is cut short, the search has said so
        tape.feedback = self.feedback.values_for(facts_of_tape(tape.id, tape.metadata))
        return tape

    def tapes(self, found: Iterable[Found], *, tell_of_gone: bool = False) -> Iterator[Tape]:
        for one in found:
            try:
                tape = self.load(one.name)
            except (OSError, TapeError) as error:
                if tell_of_gone or not isinstance(error, FileNotFoundError):
                    self._notify(f"Skipped a tape. {error}")
            else:
                yield tape


def _wanted(
    found: Iterable[Found | Problem],
    feedback: Feedback,
    has_feedback: bool | str | None,
    notify: Notify,
) -> Iterator[Found]:
    for problem in feedback.problems:
        notify(f"Skipped some feedback. {problem}")
    for one in found:
        if isinstance(one, Problem):
            notify(one.text)
        elif has_feedback is None or _has(feedback.snapshots_for(one.facts), has_feedback):
            yield one


def _has(values: Mapping[str, object], wanted: bool | str) -> bool:
    return wanted in values if isinstance(wanted, str) else wanted == bool(values)


class TapeStore:
    """Searches a folder of tapes, and keeps what people have said of their requests.

    Any number of threads and processes may use one folder, while others record in it.

    Args:
        directory: A flight recorder's folder, or any other with files named `*.jsonl` or
            `*.jsonl.gz`. It may be a copy, or read-only.
        redact: The recorder's own, if it has one. It applies to feedback, and to the calls that an
            evaluation or a resume makes from these tapes.
    """

    def __init__(
        self, directory: str | os.PathLike[str], *, redact: Redactor | None = None
    ) -> None:
        self._catalog = Catalog(directory, _warn, redact)

    def find(
        self,
        text: str | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        status: str | None = None,
        error: str | type[BaseException] | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        slower_than: float | None = None,
        has_feedback: bool | str | None = None,
        limit: int | None = None,
    ) -> Iterator[Tape]:
        """Yield the tapes that meet all the conditions, newest first, reading one at a time.

        Each has its `feedback`. A damaged file is skipped with a warning.

        Args:
            text: Whole words, in any case and order, which must all be among a tape's values,
                metadata, attributes, errors or names. None is an operator.
            where: What its metadata must hold, such as `{"request_id": "r1"}`. Values are compared
                as text, and `"tape_id"` stands for the tape's own id.
            status: How the request ended: `"ok"`, `"error"`, `"cancelled"`, `"waiting"` or
                `"running"`.
            error: The class of the error that ended it, or the name of exactly that class.
            since: When it began, at the earliest: a datetime, a date, seconds since the epoch or
                ISO text. Or an age: a timedelta, or text such as `"30m"`, `"12h"` or `"7d"`. A
                time without a zone is local.
            until: A time before which it began, in the same forms.
            slower_than: Seconds.
            has_feedback: Whether it has any. Or the name of a value that it must have, such as
                `"expected"`.
            limit: The most tapes to yield.

        Raises:
            ArgumentError: There is no such folder.
        """
        query = Query(text, where, status, error, since, until, slower_than, has_feedback)
        most = None if limit is None else count("limit", limit, 0)
        return itertools.islice(self._catalog.tapes(self._catalog.search(query)), most)

    def add_feedback(self, where: Mapping[str, Any], /, **values: Any) -> None:
        """Store values for a request. Its tape may come later. This waits for the disk.

        Args:
            where: Its metadata, such as `{"request_id": "r1"}`. Every tape that has all of it gets
                the values. `"tape_id"` stands for a tape's own id.
            **values: Plain data, such as `rating=-1` or `expected="refund"`.
                Each replaces an earlier value of that name, and `None` takes one back.
        """
        self._catalog.add_feedback([(where, values)])

    def __repr__(self) -> str:
        return f"TapeStore({self._catalog.path!r})"


def find_tapes(
    directory: str | os.PathLike[str],
    /,
    text: str | None = None,
    *,
    status: str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    **metadata: Any,
) -> Iterator[Tape]:
    """Yield the tapes in a folder, oldest first, reading one at a time.

    It is a short form of [`TapeStore.find`][msgflux.observe.TapeStore.find], which explains `text`,
    `status`, `since` and `until`. A file that is damaged, or has just been deleted, is skipped
    with a warning.

    Args:
        directory: A flight recorder's folder, or any other.
        text: Words to look for.
        status: How the request ended.
        since: When it began, at the earliest.
        until: A time before which it began.
        **metadata: Values that a tape's metadata must equal, such as `request_id="r1"`. Every
            flight recording has a `trace_id`.

    Raises:
        ArgumentError: There is no such folder.
    """
    catalog = Catalog(directory, _warn)
    simple = {key: value for key, value in metadata.items() if type(value) in _SIMPLE}
    found = catalog.search(Query(text, simple, status, None, since, until), oldest_first=True)
    return (
        tape
        for tape in catalog.tapes(found, tell_of_gone=True)
        if all(
            key in tape.metadata and _equal(tape.metadata[key], metadata[key]) for key in metadata
        )
    )


def _equal(found: Any, wanted: Any) -> bool:
    return bool(np.array_equal(found, wanted) if hasattr(found, "shape") else found == wanted)


def _warn(problem: str) -> None:
    warnings.warn(problem, stacklevel=4)
