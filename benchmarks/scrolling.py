"""Whether the viewer scrolls a tape of 10,000 calls as smoothly as one of 200.

Debian's Chromium shows the file that `msgflux view` writes, at 1280 by 720. Each step scrolls by
five rows, as a wheel does, or by half the tape, as dragging the scroll bar can, or presses the down
key. A figure is the time that the page's thread was busy for one step, as Chromium counts it, over
60 steps with a frame each, and the median of 5 interleaved runs. A frame at 60 Hz lasts 16.7 ms.
"""

import shutil
import statistics
from collections.abc import Iterator
from functools import partial

from playwright.sync_api import Browser, sync_playwright

import msgflux as mf
import msgflux.nn as nn
from benchmarks import Row, compare
from msgflux.tape.internal import log_of
from msgflux.views.internal import page

LARGE, SMALL, STEPS, REPEATS = 10_000, 200, 60, 5

MOVES = {
    "a turn of the wheel": "list.scrollTop = middle + Math.abs(step - steps / 2) * 120",
    "a drag of the scroll bar": "list.scrollTop = step + (step % 2) * middle * 2",
    "a key press": "list.dispatchEvent(new KeyboardEvent('keydown', "
    "{ key: step < steps / 2 ? 'ArrowDown' : 'ArrowUp', bubbles: true }))",
}

# It gives the number of frames in which the middle of the list had no row.
RUN = """async (steps) => {
  const list = document.querySelector(".calls");
  const middle = list.scrollHeight / 4;
  const { x, y, height } = list.getBoundingClientRect();
  let blank = 0;
  for (let step = 0; step < steps; step++) {
    MOVE;
    await new Promise(requestAnimationFrame);
    blank += !document.elementFromPoint(x + 100, y + height / 2).closest(".row");
  }
  return blank;
}"""


def describe(order: int) -> dict[str, object]:
    return {"order": order, "note": f"The customer asked about order {order}."}


def document_of(calls: int) -> str:
    with mf.Tape(values=True) as tape:
        nn.Map(nn.Sequential(abs, describe, len))(range(calls // 4))
    assert len(tape.entries) == calls + 1
    return page(log_of(tape))


class Tab:
    def __init__(self, browser: Browser, document: str) -> None:
        self._page = browser.new_page()
        self._page.set_content(document)
        self._session = self._page.context.new_cdp_session(self._page)
        self._session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def run(self, move: str) -> None:
        assert self._page.evaluate(RUN.replace("MOVE", move), STEPS) == 0

    def busy(self) -> float:
        metrics = self._session.send("Performance.getMetrics")["metrics"]
        return next(one["value"] for one in metrics if one["name"] == "TaskDuration")


def rows() -> Iterator[Row]:
    documents = [document_of(calls) for calls in (LARGE, SMALL)]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tabs = [Tab(browser, document) for document in documents]
        for work, move in MOVES.items():
            yield compare(
                f"{work}, among {LARGE:,} calls",
                f"among {SMALL}",
                *(partial(tab.run, move) for tab in tabs),
                operations=STEPS,
                repeats=REPEATS,
                pick=statistics.median,
                clock=lambda: sum(tab.busy() for tab in tabs),
            )
