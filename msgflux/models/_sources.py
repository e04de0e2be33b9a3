"""Whose `extra` fields a message has, so that they go back to that provider and to no other."""

from msgflux.models._messages import Message, Reply

SOURCE = "msgflux_source"


def with_source(reply: Reply, source: str) -> Reply:
    """The reply, with its source among the `extra` fields if it or a tool call has any."""
    message = reply.message
    if not (message.extra or any(call.extra for call in message.tool_calls)):
        return reply
    marked = message.model_copy(update={"extra": {**message.extra, SOURCE: source}})
    return reply.model_copy(update={"message": marked})


def for_source(message: Message, source: str) -> Message:
    """The message as this provider may see it. Fields with no source are the user's, and stay."""
    if SOURCE not in message.extra:
        return message
    extra = dict(message.extra)
    if extra.pop(SOURCE) == source:
        return message.model_copy(update={"extra": extra})
    calls = tuple(call.model_copy(update={"extra": {}}) for call in message.tool_calls)
    return message.model_copy(update={"extra": {}, "tool_calls": calls})
