"""The histograms of `OpenTelemetryHooks`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgflux.observe._disclosure import Disclosure
from msgflux.runtime import Call

if TYPE_CHECKING:
    from opentelemetry.metrics import Meter

Labels = Mapping[str, str | int]

# The SDK's own boundaries suit milliseconds. These run from a small layer to a long agent run.
_SECONDS = (0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
# These two are the GenAI conventions'.
_MODEL_SECONDS = tuple(0.01 * 2**power for power in range(14))
_TOKENS = tuple(4**power for power in range(14))
_MOST_SERIES = 500

_OPERATION = "gen_ai.operation.name"
_MODEL_LABELS = (
    _OPERATION,
    "gen_ai.provider.name",
    "gen_ai.request.model",
    "gen_ai.response.model",
    "server.address",
    "server.port",
)


class Metrics:
    """Measures how long each call took, and what each call of a model used."""

    def __init__(self, meter: Meter, show: Disclosure) -> None:
        self._show = show
        self._durations = meter.create_histogram(
            "msgflux.call.duration",
            "s",
            "How long a module's call took.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._model_durations = meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            "How long a model's call took.",
            explicit_bucket_boundaries_advisory=_MODEL_SECONDS,
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "How many tokens a model's call read or wrote.",
            explicit_bucket_boundaries_advisory=_TOKENS,
        )
        self._places = _Series({"msgflux.name": "other", "msgflux.path": "other"})
        self._models = _Series({_OPERATION: "other"})

    def record(self, call: Call, place: Labels, tokens: Mapping[str, int]) -> None:
        seconds = call.duration_ns / 1e9
        error = {"error.type": type(call.error).__name__} if call.status == "error" else {}
        labels = {**self._places.admit(place), "msgflux.status": call.status, **error}
        self._durations.record(seconds, labels)
        is_model = call.attributes.get(_OPERATION) not in (None, "invoke_agent", "execute_tool")
        if not (is_model or tokens):
            return
        model = self._models.admit(self._model_labels(call))
        if is_model and call.status != "cancelled":
            self._model_durations.record(seconds, {**model, **error})
        for kind in ("input", "output"):
            if used := tokens.get(f"gen_ai.usage.{kind}_tokens"):
                self._tokens.record(used, {**model, "gen_ai.token.type": kind})

    def _model_labels(self, call: Call) -> Labels:
        facts = {_OPERATION: "chat", **call.attributes}  # an agent's model need state nothing
        return {
            name: value if type(value) is int else self._show.label(value)
            for name in _MODEL_LABELS
            if (value := facts.get(name)) is not None
        }


class _Series:
    """Bounds the different labels, so that names made from data cannot flood the backend."""

    def __init__(self, overflow: Labels) -> None:
        self._overflow = overflow
        self._seen: set[tuple[object, ...]] = set()

    def admit(self, labels: Labels) -> Labels:
        key = tuple(labels.items())
        if len(self._seen) < _MOST_SERIES:
            self._seen.add(key)
        return labels if key in self._seen else self._overflow
