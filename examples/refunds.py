"""A refund desk whose large refunds wait for a manager. It needs `pip install fastapi uvicorn`.

python examples/refunds.py
curl -N 127.0.0.1:8000/tickets/17 -H 'X-User: ann' --json '{"text": "Refund 250 euros, please."}'
"""

import argparse
import asyncio
import os
import re
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, StrictBool

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, ChatModel, Conversation, Message, ToolError
from msgflux.durable import Approve, Run, Runs
from msgflux.errors import RunError, UnknownRunError
from msgflux.serve import EventStreamResponse
from msgflux.testing import ScriptedModel

INSTRUCTIONS = "You work at a shop's desk. Refund what the customer asks for, and answer briefly."
LARGE = 100  # euros


class Shop:
    """The shop's own records. Like a payment service, it drops a write whose key it has seen."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._execute("CREATE TABLE IF NOT EXISTS records (key PRIMARY KEY, kind, user, value)")

    def add(self, key: str, kind: str, user: str, value: object) -> None:
        self._execute("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?)", key, kind, user, value)

    def read(self, kind: str, user: str) -> list[Any]:
        query = "SELECT value FROM records WHERE kind = ? AND user = ? ORDER BY rowid"
        return [value for (value,) in self._execute(query, kind, user)]

    def _execute(self, sql: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._path)) as connection, connection:
            return connection.execute(sql, values).fetchall()


def refund(euros: int) -> str:
    """Pay money back to the customer.

    Args:
        euros: How much.
    """
    if euros <= 0:
        raise ToolError("A refund is of at least one euro.")
    mf.dependency(Shop).add(mf.idempotency_key(), "refund", mf.metadata()["user"], euros)
    return f"Refunded {euros} euros."


def load() -> list[Message]:
    turns = mf.dependency(Shop).read("turn", mf.metadata()["user"])
    return [message for turn in turns for message in Conversation.from_json(turn).messages]


def save(messages: list[Message]) -> None:
    """Only the new messages, since another ticket may have added its own while this one waited."""
    turn = Conversation(messages=messages).to_json()
    mf.dependency(Shop).add(mf.idempotency_key(), "turn", mf.metadata()["user"], turn)


class Desk(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        pay = Approve(nn.Lambda(refund, idempotent=True), when=lambda euros: euros > LARGE)
        self.agent = Agent(model, instructions=INSTRUCTIONS, tools=[pay])
        self.load = nn.Lambda(load, external=True, idempotent=True)
        self.save = nn.Lambda(save, external=True, idempotent=True)

    async def aforward(self, text: str) -> str:
        earlier = await self.load.acall()
        conversation = Conversation(messages=earlier)
        answer = await self.agent.acall(text, conversation=conversation)
        await self.save.acall(conversation.messages[len(earlier) :])
        return answer


def script(messages: list[Message]) -> Any:
    """Stands in for a model: it refunds the first amount that it reads, and reports the result."""
    last = messages[-1]
    if last.role == "tool":
        return "I am sorry, that was declined." if last.text.startswith("Error") else last.text
    if amount := re.search(r"\d{1,6}", last.text):
        return ScriptedModel.tool_call("refund", euros=int(amount[0]))
    return f"This is your message number {sum(one.role == 'user' for one in messages)}. How much?"


class Ticket(BaseModel):
    text: str = Field(min_length=1, max_length=10_000)


class Decision(BaseModel):
    run: str = Field(pattern=r"^[\w:-]{1,100}$")
    question: str = Field(pattern=r"^\w{1,100}$")
    approved: StrictBool


def signed_in(x_user: Annotated[str, Header(pattern=r"^\w{1,64}$")]) -> str:
    """Stands in for your sign-in. Anyone can send this header, so do not deploy it."""
    return x_user


User = Annotated[str, Depends(signed_in)]


def manager(user: User) -> None:
    if user != "manager":
        raise HTTPException(403, "Only a manager sees approvals.")


def create_app(model: nn.Module, folder: Path) -> FastAPI:
    shop = Shop(folder / "shop.db")
    runs = Runs(Desk(model), folder / "runs.db", deps=lambda metadata: [shop])

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        worker = asyncio.create_task(runs.awork())
        yield
        worker.cancel()
        with suppress(asyncio.CancelledError):
            await worker

    app = FastAPI(title="Refunds", lifespan=lifespan)

    @app.exception_handler(RunError)
    async def refused(request: Request, error: RunError) -> Response:
        return JSONResponse(
            {"detail": str(error)}, 404 if isinstance(error, UnknownRunError) else 409
        )

    @app.post("/tickets/{number}")
    async def open_ticket(number: int, ticket: Ticket, user: User) -> EventStreamResponse:
        with mf.ExecutionContext(metadata={"user": user}):
            return EventStreamResponse(runs.astart, f"{user}:{number}", ticket.text)

    @app.get("/tickets/{number}")
    async def read_ticket(number: int, user: User) -> Run:
        return await runs.aget(f"{user}:{number}")

    @app.get("/refunds")
    def refunds(user: User) -> list[int]:
        return shop.read("refund", user)

    @app.get("/approvals", dependencies=[Depends(manager)])
    async def approvals() -> list[dict[str, Any]]:
        return [
            {"run": run.id, "question": question.id, **question.data["kwargs"]}
            for run in await runs.afind(status="waiting")
            for question in run.questions
        ]

    @app.post("/approvals", dependencies=[Depends(manager)])
    async def decide(decision: Decision) -> Run:
        return await runs.areply(decision.run, decision.question, decision.approved)

    return app


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve the refund desk on this machine.")
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    parser.add_argument("--folder", type=Path, default="refunds", help="default: %(default)s")
    parser.add_argument("--model", help="its name at OPENAI_BASE_URL; default: a scripted one")
    args = parser.parse_args()
    os.makedirs(args.folder, 0o700, exist_ok=True)
    model = ChatModel(args.model) if args.model else ScriptedModel(script)
    uvicorn.run(create_app(model, args.folder), host="127.0.0.1", port=args.port)


if __name__ == "__main__":
    main()
