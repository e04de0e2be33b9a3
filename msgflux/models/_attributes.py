"""What a model's call says of itself, under the names of OpenTelemetry's GenAI conventions."""

from collections.abc import Mapping

from msgflux.basics.internal import Json
from msgflux.models._messages import Usage
from msgflux.runtime import annotate

USAGE_ATTRIBUTES = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}
_SAMPLING = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "max_tokens")


def request_attributes(
    operation: str, provider: str, model: str, settings: Mapping[str, Json]
) -> dict[str, Json]:
    sampling = {name: settings[name] for name in _SAMPLING if settings.get(name) is not None}
    return {
        "otel.name": f"{operation} {model}",
        "otel.kind": "client",
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": provider,
        "gen_ai.request.model": model,
        **{f"gen_ai.request.{name}": value for name, value in sampling.items()},
    }


def usage_attributes(usage: Usage) -> dict[str, Json]:
    """Input and output, and the parts of them that are not zero."""
    whole = ("input_tokens", "output_tokens")
    return {USAGE_ATTRIBUTES[name]: tokens for name, tokens in usage if tokens or name in whole}


def annotate_answer(
    finish_reason: str, usage: Usage | None, id: object = None, model: object = None
) -> None:
    """Whatever the server did not tell is left out."""
    labels = {"gen_ai.response.id": id, "gen_ai.response.model": model}
    annotate(
        **{"gen_ai.response.finish_reasons": [finish_reason]},
        **{name: label for name, label in labels.items() if isinstance(label, str)},
        **({} if usage is None else usage_attributes(usage)),
    )
