"""Checked by mypy and pyright, never run. Each `ignore` marks a line that both must reject."""

# pyright: reportUnnecessaryTypeIgnoreComment=error

from typing import Literal, assert_type

from pydantic import BaseModel

from msgflux.agents import Agent, ChatModel


class Draft(BaseModel):
    reply: str


async def outputs(model: ChatModel) -> None:
    typed = Agent(model, output_type=Draft, max_turns=3)
    assert_type(typed, Agent[Draft])
    assert_type(typed("Hi"), Draft)
    assert_type(await typed.acall("Hi"), Draft)
    assert_type(Agent(model, output_type=list[Draft])("Hi"), list[Draft])
    assert_type(Agent(model, instructions="Be brief.")("Hi"), str)

    verdict: Agent[Literal["yes", "no"]] = Agent(model, output_type=Literal["yes", "no"])
    assert_type(verdict("Hi"), Literal["yes", "no"])

    Agent(model, max_turns="3")  # type: ignore[call-overload]
