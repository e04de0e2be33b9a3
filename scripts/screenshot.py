"""Photograph the pages of a made-up support desk, for docs/images. Needs the `slow` group."""

import asyncio
import csv
import random
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.sync_api import sync_playwright

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent
from msgflux.evals import evaluate
from msgflux.observe import TapeStore
from msgflux.testing import ScriptedModel

ROOT = Path(__file__).resolve().parents[1]
with (ROOT / "examples/data/train.csv").open(encoding="utf-8") as file:
    TEAMS = {row["text"]: row["category"] for row in csv.DictReader(file)}
rng = random.Random(3)


class Service(nn.Module):
    """Stands in for a remote service, which takes a while and sometimes fails."""

    external = idempotent = True

    def __init__(self, name, seconds, answer, failing=0.0):
        self.name, self.seconds, self.answer, self.failing = name, seconds, answer, failing

    async def aforward(self, key):
        await asyncio.sleep(self.seconds * rng.lognormvariate(0, 0.4))
        if rng.random() < self.failing:
            raise ConnectionError(f"503 Service Unavailable for {key}")
        return self.answer


class SupportDesk(nn.Module):
    def __init__(self, instructions, skill):
        self.skill, orders = skill, Service("Orders", 0.08, {"cents": 4990, "sent": True}, 0.05)
        searches = Service("Search", 0.3, ["faq/7"]), Service("SearchReplica", 0.06, ["faq/7"])
        self.context = nn.Parallel(
            {
                "account": nn.Retry(Service("Accounts", 0.05, ["A-1041"], 0.35), backoff=0.03),
                "articles": nn.Race(*searches, stagger=0.08),
            }
        )

        async def find_order(order_id: str):
            """Looks an order up."""
            return await orders.acall(order_id)

        model = ScriptedModel(self._reply)
        self.agent = Agent(model, instructions=instructions, tools=[find_order])

    async def _reply(self, messages):
        await asyncio.sleep(0.25 * rng.lognormvariate(0, 0.4))
        if len(messages) == 2:
            return ScriptedModel.tool_call("find_order", order_id="A-1041")
        return TEAMS[messages[1].text] if rng.random() < self.skill else "technical"

    async def aforward(self, text, user):
        await self.context.acall(user)
        return await self.agent.acall(text)


async def record(desk, text, folder):
    metadata = {"request_id": f"r-{rng.getrandbits(24):06x}", "plan": rng.choice(["free", "team"])}
    age = int(rng.triangular(0, 3 * 3600, 4000) * 1e9)
    with mf.ExecutionContext(metadata=metadata), mf.Tape(values=True) as tape, suppress(OSError):
        await desk.acall(text, f"u-{rng.randrange(100)}")
    for entry in tape.entries:
        entry.start_ns -= age
        if entry.error:  # the pictures should not depend on where the checkout is
            frames = tuple(frame.replace(f"{ROOT}/", "") for frame in entry.error.frames)
            entry.error = entry.error._replace(frames=frames)
    tape.save(folder / f"{tape.id[:12]}.jsonl.gz")


async def serve(desk, folder):
    for texts in zip(*[iter(TEAMS)] * 10, strict=True):
        await asyncio.gather(*(record(desk, text, folder) for text in texts))


def fill(top):
    """Make the folders `tapes` and `report`."""
    old = SupportDesk("Name the team for this ticket.", 0.6)
    new = SupportDesk("Name the one team that can solve this ticket.", 0.9)
    (top / "tapes").mkdir()
    asyncio.run(serve(old, top / "tapes"))
    store = TapeStore(top / "tapes")
    for tape in store.find(status="ok"):
        request, where = tape.entries[0], {"tape_id": tape.id}
        if request.output != (team := TEAMS[request.args[0]]) and rng.random() < 0.7:
            store.add_feedback(where, rating=-1, expected=team)
        elif request.output == team and rng.random() < 0.3:
            store.add_feedback(where, rating=1)

    def score(output, tape):
        return output == TEAMS[tape.entries[0].args[0]]

    tapes = store.find(has_feedback=True)
    evaluate(new, tapes, score, live=["*.model"], baseline=old).save(top / "report")


@contextmanager
def pages(folder):
    command = [sys.executable, "-m", "msgflux", "ui", folder, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def photograph(tab, top):
    def shoot(name, ready):
        tab.wait_for_selector(ready)
        tab.mouse.move(0, 0)
        for node in tab.query_selector_all(".place, .command"):
            node.evaluate(
                "(node, top) => node.textContent = node.textContent.replace(top, '')", f"{top}/"
            )
        tab.screenshot(path=ROOT / f"docs/images/{name}.png")

    with pages(top / "tapes") as address:
        tab.goto(address)
        shoot("requests", ".chart")
        tab.goto(f"{address}?feedback=bad")
        tab.click("a.line")
        tab.locator(".row:has-text('ScriptedModel')").last.click()
        shoot("tape", ".row")
    with pages(top / "report") as address:
        tab.goto(address)
        shoot("report", ".interval")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder))
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            tab = browser.new_page(viewport={"width": 1240, "height": 680}, device_scale_factor=1.5)
            photograph(tab, Path(folder))
