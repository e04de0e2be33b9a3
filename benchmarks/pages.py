"""How the first page of `msgflux ui`, and a search, grow with the number of tapes.

The server has its own process, and the folders are those of `store`, indexed beforehand. A page is
what the browser asks for to draw it: the list, and then the overview. Each figure is the median of
15 interleaved runs.
"""

import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import httpx

from benchmarks import Row, compare
from benchmarks._folders import RARE, fill
from msgflux.observe import TapeStore
from tests.support.ui_server import client, ui

SEARCHES = {
    "the first page": ({}, 50),
    "a search for a rare word": ({"text": RARE}, 1),
    "a search for a word that all have": ({"text": "ticket"}, 50),
    "a search for a request's id": ({"where": "request_id=r7"}, 1),
    "the requests with feedback": ({"feedback": "any"}, 1),
}


def loading(pages: httpx.Client, query: dict[str, str], rows: int) -> Callable[[], None]:
    def load() -> None:
        assert len(pages.get("api/requests", params=query).json()["rows"]) == rows
        assert pages.get("api/overview", params=query).json()["tapes"] >= rows

    return load


def rows() -> Iterator[Row]:
    with ExitStack() as stack:
        top, servers = stack.enter_context(tempfile.TemporaryDirectory()), []
        for count in (100_000, 10_000):
            store = TapeStore(folder := fill(Path(top, str(count)), count))
            store.add_feedback({"request_id": "r7"}, rating=1)
            assert len([*store.find(limit=1)]) == 1
            servers.append(stack.enter_context(client(stack.enter_context(ui(folder)))))
        time.sleep(3)  # the index trusts a folder once it has been still for two seconds
        for work, (query, found) in SEARCHES.items():
            sides = (loading(pages, query, found) for pages in servers)
            yield compare(
                f"{work}, of 100,000", "10,000", *sides, repeats=15, pick=statistics.median
            )
