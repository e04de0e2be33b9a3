"""What a web client does not get of a call, unless the application asks for that."""

from collections.abc import Iterable

from msgflux.errors import ArgumentError, UsageError
from msgflux.models import Message, Reply, ToolCall
from msgflux.runtime import Event
from msgflux.runtime.internal import INNER_DELTA

# With the class of their data, since an application may use the first two names for its own events.
_WITHHELD: dict[str, type] = {"tool_call": ToolCall, "tool_result": Message, INNER_DELTA: object}


def checked_events(events: Iterable[str]) -> frozenset[str]:
    if isinstance(events, str) or not isinstance(events, Iterable):
        raise UsageError(f'events= takes a list, such as ["tool_call"], not {events!r}.')
    names = list(events)
    for name in names:
        if not isinstance(name, str) or name not in _WITHHELD:
            raise ArgumentError(
                f"events= takes any of {', '.join(map(repr, _WITHHELD))}, not {name!r}. It adds "
                "to the answer and to your own events, which are always sent."
            )
    return frozenset(names)


def is_sent(event: Event, asked_for: frozenset[str]) -> bool:
    return event.type in asked_for or not isinstance(event.data, _WITHHELD.get(event.type, ()))


def without_reasoning(data: object) -> object:
    """Each provider has its own field for reasoning, so all that they add goes, but a refusal."""
    if isinstance(data, Reply):
        return data.model_copy(update={"message": without_reasoning(data.message)})
    if isinstance(data, Message):
        extra = {name: value for name, value in data.extra.items() if name == "refusal"}
        calls = tuple(map(without_reasoning, data.tool_calls))
        return data.model_copy(update={"extra": extra, "tool_calls": calls})
    if isinstance(data, ToolCall):
        return data.model_copy(update={"extra": {}})
    if isinstance(data, dict):  # as `Parallel` and `Map` gather replies
        return {key: without_reasoning(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [without_reasoning(item) for item in data]
    return data
