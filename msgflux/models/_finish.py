"""Why a model stopped: each server's word for it, in OpenAI's terms."""

from msgflux.models._errors import Reported

_SYNONYMS = {
    "stop": ("eos", "eos_token", "end_turn", "stop_sequence"),
    "tool_calls": ("tool_use",),
    "length": (
        *("model_length", "max_tokens", "max_output_tokens"),
        *("model_context_window_exceeded", "context_length_exceeded"),
    ),
    "content_filter": (
        *("sensitive", "safety", "recitation", "prohibited_content", "refusal"),
        *("content_filtered", "guardrail_intervened"),
    ),
    "error": (
        *("network_error", "insufficient_system_resource", "abort", "aborted", "incomplete"),
        *("malformed_function_call", "function_call_filter", "other"),
    ),
}
_USUAL = {word: usual for usual, words in _SYNONYMS.items() for word in (usual, *words)}


def usual_reason(given: str) -> str:
    """The usual word, or the server's own if there is none."""
    return _USUAL.get(given.partition(":")[0].lower(), given)  # Gemini adds a detail


def finish_reason(given: str) -> str:
    """`usual_reason`, for an answer that is being read.

    Raises:
        Reported: If it means that the server failed midway.
    """
    if (reason := usual_reason(given)) == "error":
        message = f"it stopped with the finish reason {given!r}"
        raise Reported({"message": message, "code": "server_error"})
    return reason
