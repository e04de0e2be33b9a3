"""Keeps a run's messages out of its conversation while the agent's post-hooks judge the output.

A run adds them at once, so that a subclass's `forward` finds them with or without hooks. A hook of
ours, before the user's, takes them out again, and one after the user's puts them back.
"""

from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass

from msgflux.agents._conversation import Conversation, claimed
from msgflux.bridge.internal import SYNC, drive, setting
from msgflux.models import Message
from msgflux.nn.internal import Hook, HookSet


@dataclass
class Addition:
    """What one run added to a conversation.

    Attributes:
        write: Gives an output as the model would have written it, or `None` for another type.
    """

    conversation: Conversation
    messages: list[Message]
    output: object
    write: Callable[[object], str | None]


class Review:
    """One call of an agent that has post-hooks."""

    def __init__(self, agent: object) -> None:
        self._agent = agent
        self._added: list[Addition] = []
        self._withheld: list[Addition] = []
        self._text: str | None = None  # of the last run's output, if the hooks were given that
        self._stack = ExitStack()

    def around(self, hooks: HookSet) -> HookSet:
        return HookSet(
            (*hooks.pre, Hook(self._begin)),
            (Hook(self._withhold), *hooks.post, Hook(self._accept)),
            (Hook(self._end), *hooks.error),
        )

    @staticmethod
    def note(agent: object, addition: Addition) -> None:
        if (review := _current.get()) is not None and review._agent is agent:
            review._added.append(addition)

    def _begin(self, *_: object) -> None:
        self._stack.enter_context(setting(_current, self))

    def _withhold(self, agent: object, args: object, kwargs: object, output: object) -> None:
        for one in reversed(self._added):
            held, count = one.conversation.messages, len(one.messages)
            if held[-count:] == one.messages:  # unless `forward` has rewritten them
                del held[-count:]
                self._withheld.insert(0, one)
        for conversation in {id(a.conversation): a.conversation for a in self._withheld}.values():
            self._stack.enter_context(claimed(conversation))
        if self._withheld and (last := self._withheld[-1]).output is output:
            self._text = last.write(output)

    def _accept(self, agent: object, args: object, kwargs: object, output: object) -> None:
        drive(SYNC.checkpoint())  # a thread that was abandoned must not write
        if self._text is not None:
            last = self._withheld[-1]
            if (text := last.write(output)) not in (None, self._text):
                last.messages[-1] = Message(role="assistant", content=text)
        for one in self._withheld:
            one.conversation.messages.extend(one.messages)
        self._end()

    def _end(self, *_: object) -> None:
        self._stack.close()


_current: ContextVar[Review | None] = ContextVar("msgflux.review", default=None)
