"""Record a pipeline and photograph its tape, as docs/images/viewer.png. Needs the `slow` group."""

import asyncio
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from playwright.sync_api import sync_playwright

import msgflux as mf
import msgflux.nn as nn
from msgflux.tape.internal import log_of
from msgflux.views.internal import page

ROOT = Path(__file__).resolve().parents[1]


class Service(nn.Module):
    """Stands in for a remote service, which takes a while and fails for some keys."""

    external = True

    def __init__(self, name, seconds, answer, failures=None):
        super().__init__()
        self.name, self.seconds, self.answer = name, seconds, answer
        self.failures = Counter(failures)

    async def aforward(self, request):
        await asyncio.sleep(self.seconds)
        key = request["order_id"] if isinstance(request, dict) else request
        if self.failures[key] > 0:
            self.failures[key] -= 1
            raise ConnectionError(f"503 Service Unavailable for {key}")
        return self.answer


class RefundTicket(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Sequential(
            nn.HashedNGrams(1024), nn.EmbeddingBag(1024, 16), nn.Linear(16, 3)
        )
        orders = ["A-1041", "A-1042", "A-1057"]
        self.context = nn.Parallel(
            {
                "account": nn.Retry(Service("Accounts", 0.018, orders, {"u-77": 1}), backoff=0.01),
                "articles": nn.Race(
                    Service("Search", 0.2, ["refunds"]),
                    Service("SearchReplica", 0.022, ["refunds"]),
                    stagger=0.03,
                ),
            }
        )
        self.orders = nn.Map(Service("Orders", 0.021, {"cents": 4990}), limit=2)
        self.refund = nn.Retry(Service("Payments", 0.016, "done", {"A-1057": 3}), backoff=0.012)

    async def aforward(self, text, user_id):
        await self.router.acall([text])
        order_ids = (await self.context.acall(user_id))["account"]
        orders = await self.orders.acall(order_ids)
        request = {"order_id": order_ids[-1], **orders[-1], "reason": text, "api_key": "example"}
        return await self.refund.acall(request)


async def record():
    with mf.ExecutionContext(metadata={"request_id": "r-8f31"}), mf.Tape(values=True) as tape:
        try:
            await RefundTicket().acall("I was charged twice", "u-77")
        except ConnectionError:
            return tape


if __name__ == "__main__":
    asyncio.run(record())  # a first run also pays for imports
    # Frames name their files in full; the picture should not depend on where the checkout is.
    document = page(log_of(asyncio.run(record()))).replace(f"{ROOT}/", "")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        file = Path(folder, "tape.html")
        file.write_text(document, encoding="utf-8")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1240, "height": 640}, device_scale_factor=1.5)
        tab.goto(file.as_uri())
        tab.screenshot(path=ROOT / "docs/images/viewer.png")
