"""The attributes in which a span shows a call's values."""

from collections.abc import Mapping
from typing import Any

from msgflux.observe._disclosure import Disclosure, named_arguments
from msgflux.observe._messages import input_messages, output_messages
from msgflux.runtime import Call


def is_chat(attributes: Mapping[str, Any]) -> bool:
    return attributes.get("gen_ai.operation.name") == "chat"


def inputs(call: Call, show: Disclosure) -> dict[str, Any]:
    arguments = named_arguments(call)
    shown: dict[str, Any] = {}
    name = _name_of_messages(arguments) if is_chat(call.attributes) else None
    if name and not show.policy.hides(name) and (text := input_messages(arguments[name], show)):
        shown["gen_ai.input.messages"] = text
        del arguments[name]
    shown["msgflux.arguments"] = show.facts(arguments)
    if _is_tool(call):
        shown["gen_ai.tool.call.arguments"] = shown["msgflux.arguments"]
    return shown


def outputs(call: Call, show: Disclosure) -> dict[str, Any]:
    if is_chat(call.attributes) and (messages := output_messages(call.output, show)):
        return {"gen_ai.output.messages": messages}
    shown = {"msgflux.output": show.value(call.output)}
    if _is_tool(call):
        shown["gen_ai.tool.call.result"] = shown["msgflux.output"]
    return shown


def _name_of_messages(arguments: Mapping[str, Any]) -> str | None:
    if "messages" in arguments:
        return "messages"
    # Under another name, a string is likelier something that a subclass makes messages from.
    first = next(iter(arguments), "")
    return first if isinstance(arguments.get(first), list | tuple) else None


def _is_tool(call: Call) -> bool:
    return call.attributes.get("gen_ai.operation.name") == "execute_tool"
