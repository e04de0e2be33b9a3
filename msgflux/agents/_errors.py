"""The ways in which a run can end without an output."""

from collections.abc import Sequence

from msgflux.errors import MsgfluxError
from msgflux.models import Message, Usage


class AgentError(MsgfluxError, RuntimeError):
    """An agent gave up. Its conversation is unchanged.

    Attributes:
        messages: All that was said so far, with the instructions and the history.
        usage: What the run's own model calls cost.
    """

    def __init__(
        self, message: str, *, messages: Sequence[Message] = (), usage: Usage | None = None
    ) -> None:
        super().__init__(message)
        self.messages = list(messages)
        self.usage = usage or Usage()


class BudgetError(AgentError):
    """A run reached `max_turns`, or passed `max_total_tokens`."""


class OutputError(AgentError):
    """The model gave no answer to use.

    It declined, said nothing, was cut off, or stayed invalid after `max_repairs` repairs.
    """

    @property
    def partial(self) -> str:
        """The text that the model wrote last."""
        return self.messages[-1].text if self.messages else ""
