"""The program that recorded `tape-v1-agent.jsonl`. Only the recording had a transport."""

from pydantic import BaseModel

import msgflux.nn as nn
from msgflux.agents import Agent, ChatModel


class Forecast(BaseModel):
    swell_metres: float


def tide(port: str) -> str:
    """The next high tide."""
    return "06:40"


class Audit(nn.Module):
    external = True

    def forward(self, reply):
        return reply.usage.total_tokens


class Harbour(nn.Module):
    def __init__(self, transport=None):
        self.model = ChatModel("m", base_url="http://127.0.0.1:9", api_key="", transport=transport)
        self.agent = Agent(self.model, instructions="Be brief.", tools=[tide], output_type=Forecast)
        self.audit = Audit()

    def forward(self, question, conversation):
        forecasts = [self.agent(text, conversation=conversation) for text in (question, "Sure?")]
        return [one.swell_metres for one in forecasts], self.audit(self.model("Thanks."))
