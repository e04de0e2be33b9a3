"""The options that pick tapes from a folder, and the listing of those."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import click

from msgflux.cli._console import print_lines, print_notice
from msgflux.cli._files import folders_below
from msgflux.errors import TapeError
from msgflux.store.internal import Catalog, Filters, Query, conditions_of, tape_names
from msgflux.views.internal import STATUSES, Summary, listing

F = TypeVar("F", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options, as one decorator."""
    return lambda command: functools.reduce(lambda f, option: option(f), options[::-1], command)


selection_options = together(
    click.option("--text", metavar="WORDS", help="Only tapes with all these words."),
    click.option("--where", multiple=True, metavar="KEY=VALUE", help="Only with this metadata."),
    click.option("--status", type=click.Choice(STATUSES), help="Only those that ended so."),
    click.option("--error", metavar="CLASS", help="Only those that this error ended."),
    click.option("--since", metavar="TIME", help="Such as 2030-01-31, or an age such as 7d."),
    click.option("--until", metavar="TIME", help="Only those that began before this."),
    click.option("--slower-than", type=float, metavar="SECONDS", help="Only slow ones."),
    click.option("--has-feedback/--no-feedback", default=None, help="Only with, or without."),
    click.option("--with-feedback", metavar="NAME", help="Only with this, such as expected."),
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Only the newest N."),
)


class Selection:
    """It takes its own options out of those of a command.

    Attributes:
        given: Whether any was given.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        self.limit: int | None = options.pop("limit")
        values: Any = {name: options.pop(name) for name in Filters.__annotations__}
        values["has_feedback"] = options.pop("with_feedback") or values["has_feedback"]
        self._where: Sequence[str] = values["where"]
        self.filters: Filters = values | {"where": conditions_of(self._where) or None}
        self._others = any(value is not None for name, value in values.items() if name != "where")
        self.given = bool(self._where or self._others or self.limit)

    def none_in(self, path: str) -> TapeError:
        wanted = f" with {' and '.join(self._where)}" if self._where else ""
        wanted += " that passes the filters" if self._others else ""
        return TapeError(f"Found no readable *.jsonl or *.jsonl.gz tape{wanted} in {path}.")


def list_folder(top: str, selection: Selection) -> None:
    """Oldest first, from any depth."""
    query = Query(**selection.filters)
    found = [one for folder in folders_below(top) for one in _found(folder, query, selection.limit)]
    if not found:
        raise selection.none_in(top)
    found.sort(key=lambda one: (one[1].start_ns, one[0]))
    print_lines(listing(found[-selection.limit :] if selection.limit else found))


def _found(folder: str, query: Query, limit: int | None) -> Iterator[tuple[str, Summary]]:
    if not tape_names(folder):  # so that it gets no index
        return
    catalog = Catalog(folder, lambda problem: print_notice(f"{folder}: {problem}"))
    for one in itertools.islice(catalog.search(query), limit):
        yield os.path.join(folder, one.name), one.summary
