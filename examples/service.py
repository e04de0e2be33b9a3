"""The triage pipeline as a web service. It needs `pip install fastapi uvicorn`.

python examples/service.py
curl -N 127.0.0.1:8000/triage/stream --json '{"text": "My card never arrived", "user_id": "7"}'
"""

import argparse
import logging
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext
from typing import Any

import httpx
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

import msgflux as mf
import msgflux.nn as nn
from accounts import account_server
from msgflux.http import HTTP
from msgflux.observe import FlightRecorder, LoggingHooks
from msgflux.serve import EventStreamResponse
from tickets import read_tickets
from triage import SAMPLE, Decision, Router, train


class Categorize(nn.Module):
    """Name the category of each text in a list."""

    def __init__(self, router: Router) -> None:
        super().__init__()
        self.router = router

    def forward(self, texts: list[str]) -> list[str]:
        best = self.router(texts).value().argmax(axis=1)
        return [self.router.categories[i] for i in best]


class Lookup(nn.Module):
    """Fetch one kind of record about a user."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.api = HTTP(url)

    async def aforward(self, user_id: str) -> Any:
        response = await self.api.acall("GET", f"/{user_id}")
        return response.json()


class Triage(nn.Module):
    """Route a ticket, then decide from two look-ups whether it jumps the queue."""

    def __init__(self, router: Router, upstream: str, *, timeout: float = 2) -> None:
        super().__init__()
        self.categorize = nn.Batch(Categorize(router))
        self.lookups = nn.Parallel(
            {
                name: nn.Retry(nn.Timeout(Lookup(f"{upstream}/{name}"), timeout))
                for name in ("accounts", "history")
            }
        )

    async def aforward(self, text: str, user_id: str) -> Decision:
        category = await self.categorize.acall(text)
        await mf.aemit(category, type="category")
        found = await self.lookups.acall(user_id)
        priority = found["accounts"]["plan"] == "premium" or found["history"]["open_tickets"] > 2
        return Decision(category, priority)


class NewTicket(BaseModel):
    text: str = Field(min_length=1, max_length=10_000)
    user_id: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")  # it becomes part of a URL


def create_app(
    router: Router, upstream: str, *, timeout: float = 2, hooks: Sequence[mf.ForwardHooks] = ()
) -> FastAPI:
    """Build the service. Each attempt to reach the URL `upstream` gets `timeout` seconds.

    The observers in `hooks` see every request.
    """
    triage = Triage(router, upstream.rstrip("/"), timeout=timeout)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        for module in triage.modules():
            if isinstance(module, HTTP):
                await module.aclose()

    app = FastAPI(title="Triage", lifespan=lifespan)
    app.state.triage = triage

    @app.middleware("http")
    async def identify(request: Request, handle: Callable[..., Awaitable[Response]]) -> Response:
        request_id = request.state.request_id = uuid.uuid4().hex
        with mf.ExecutionContext(hooks=hooks, metadata={"request_id": request_id}):
            response = await handle(request)
        response.headers["X-Request-ID"] = request_id
        return response

    @app.exception_handler(Exception)  # this one runs outside the middleware
    async def failed(request: Request, error: Exception) -> Response:
        headers = {"X-Request-ID": request.state.request_id}
        return JSONResponse({"detail": "Something went wrong."}, 500, headers)

    @app.exception_handler(TimeoutError)
    @app.exception_handler(httpx.HTTPError)
    async def lookup_failed(request: Request, error: Exception) -> Response:
        status = 504 if isinstance(error, TimeoutError) else 502
        return JSONResponse({"detail": "A look-up failed."}, status)

    @app.post("/triage")
    async def decide(ticket: NewTicket) -> Decision:
        return await triage.acall(ticket.text, ticket.user_id)

    @app.post("/triage/stream")
    async def stream(ticket: NewTicket) -> EventStreamResponse:
        return EventStreamResponse(triage, ticket.text, ticket.user_id)

    return app


def sample_router() -> Router:
    """A router trained on the bundled tickets."""
    tickets = read_tickets(SAMPLE / "train.csv")
    mf.manual_seed(0)
    router = Router(ticket.category for ticket in tickets)
    train(router, tickets, progress=False)
    return router


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve the triage pipeline.")
    parser.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    parser.add_argument("--upstream", metavar="URL", help="default: a stand-in account service")
    parser.add_argument("--log", action="store_true", help="log each run of the pipeline")
    parser.add_argument("--tapes", metavar="FOLDER", help="keep failed and slow requests here")
    args = parser.parse_args()
    hooks: list[mf.ForwardHooks] = []
    if args.log:
        logging.basicConfig(format="%(levelname)s %(message)s")
        logging.getLogger("msgflux.calls").setLevel(logging.INFO)
        hooks.append(LoggingHooks())
    if args.tapes:
        hooks.append(FlightRecorder(args.tapes, slower_than=1))
    with nullcontext(args.upstream) if args.upstream else account_server() as upstream:
        app = create_app(sample_router(), upstream, hooks=hooks)
        uvicorn.run(app, host=args.host, port=args.port)


if __name__ == "__main__":
    main()
