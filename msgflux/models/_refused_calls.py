"""Recovers a tool call that the server checked against its schema and refused, as Groq does.

Given as a reply, it lets an agent tell the model what was wrong, as on any other server.
"""

import json

from msgflux.basics.internal import Json
from msgflux.models._errors import ErrorReport

_LONGEST_NAME = 64


def refused_call(report: ErrorReport) -> dict[str, Json] | None:
    """A completion that holds the call, or `None` if the report has none."""
    # The code is the same for a call that `tool_choice` forbade, which must not be run.
    if report.code != "tool_use_failed" or "validation failed" not in report.text:
        return None
    try:
        call = json.loads(report.generation)
    except (ValueError, RecursionError):
        return None
    match call:
        case {"name": str(name), "arguments": arguments} if 0 < len(name) <= _LONGEST_NAME:
            function = {"name": name, "arguments": arguments}
            return {"choices": [{"message": {"tool_calls": [{"function": function}]}}]}
    return None
