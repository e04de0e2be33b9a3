"""The router picks a ticket's intent, and an agent with a tool drafts a typed reply.

python examples/agent.py "Where is my parcel? It is order A7."
OPENAI_BASE_URL=http://127.0.0.1:8080/v1 python examples/agent.py --model NAME
"""

import argparse
import io
import os
import re
import sys
from typing import Any

import anyio
from pydantic import BaseModel, Field

import msgflux as mf
import msgflux.nn as nn
from msgflux.agents import Agent, ChatModel, Message, ToolError, usage
from msgflux.testing import ScriptedModel
from tickets import read_tickets
from triage import SAMPLE, Router, train

TICKET = "Where is my parcel? It is order A7."
INSTRUCTIONS = "Draft a short reply to the ticket. If it names an order, look that up first."
ORDERS = {"A7": "at the depot, and due on Friday", "B2": "delivered"}


class Draft(BaseModel):
    """A reply for a member of staff to check and send."""

    reply: str = Field(description="One or two sentences for the customer.")
    escalate: bool = Field(description="Whether a person must look into the case.")


def order_status(order: str) -> str:
    """Tell where an order is.

    Args:
        order: Its number, which is a letter and digits.
    """
    if order not in ORDERS:
        raise ToolError(f"There is no order {order}.")
    return ORDERS[order]


class Support(nn.Module):
    """A trained router and an agent, called in the same way."""

    def __init__(self, router: Router, model: nn.Module) -> None:
        super().__init__()
        self.router = router
        tools = [nn.Lambda(order_status, idempotent=True)]
        self.writer = Agent(
            model, instructions=INSTRUCTIONS, tools=tools, output_type=Draft, name="writer"
        )

    async def aforward(self, text: str) -> tuple[str, Draft]:
        logits = await self.router.acall([text])
        intent = self.router.categories[logits.value().argmax()]
        return intent, await self.writer.acall(f"Intent: {intent}\nTicket: {text}")


def script(messages: list[Message]) -> Any:
    """Stands in for a model: it looks up the order, if there is one, and repeats the result."""
    last = messages[-1]
    if last.role == "user" and (order := re.search(r"\b[A-Z]\d+\b", last.text)):
        return ScriptedModel.tool_call("order_status", order=order[0])
    if last.role == "tool" and not last.text.startswith("Error"):
        return Draft(reply=f"Your order is {last.text}.", escalate=False)
    return Draft(reply="Thank you. A colleague will look into this.", escalate=True)


def choose_model(name: str | None) -> nn.Module:
    if not os.environ.get("OPENAI_BASE_URL"):
        print("OPENAI_BASE_URL is not set, so this is running a scripted model, not a real one.")
        return ScriptedModel(script)
    print("Using the server that OPENAI_BASE_URL names.")
    return ChatModel(name or "default", temperature=0)


def main() -> None:
    parser = argparse.ArgumentParser(description="Route a ticket, and draft a reply to it.")
    parser.add_argument("ticket", nargs="?", default=TICKET, help="what the customer wrote")
    parser.add_argument("--model", help="its name on the server, if that has several")
    args = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every console can show a tape's tree
        sys.stdout.reconfigure(errors="replace")

    mf.manual_seed(0)
    tickets = read_tickets(SAMPLE / "train.csv")
    router = Router((ticket.category for ticket in tickets), buckets=2**13, width=32)
    train(router, tickets, progress=False)
    try:
        support = Support(router, choose_model(args.model))
        with mf.Tape() as tape:
            intent, draft = anyio.run(support.acall, args.ticket)
    except mf.MsgfluxError as error:
        sys.exit(f"error: {error}")

    print(f"\n{tape}\n")
    print(f"intent: {intent}\nreply: {draft.reply}\nescalate: {draft.escalate}")
    print(f"tokens: {usage(tape).total_tokens}")


if __name__ == "__main__":
    main()
