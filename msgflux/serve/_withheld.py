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


def without_reasoning(result: object) -> object:
    """Each provider has its own field for reasoning, so all that they add goes, but a refusal."""
    if isinstance(result, Reply):
        extra = {name: value for name, value in result.message.extra.items() if name == "refusal"}
        message = result.message.model_copy(update={"extra": extra})
        return result.model_copy(update={"message": message})
    if isinstance(result, dict):  # as `Parallel` and `Map` gather replies
        return {key: without_reasoning(item) for key, item in result.items()}
    if isinstance(result, list | tuple):
        return [without_reasoning(item) for item in result]
    return result
