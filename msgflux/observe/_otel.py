"""One OpenTelemetry span for each call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgflux.errors import MissingDependencyError, UsageError
from msgflux.observe._disclosure import Disclosure, as_json
from msgflux.records import ErrorSummary
from msgflux.runtime import Call, ForwardHooks
from msgflux.values import Redactor

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, TracerProvider

# The SDK's own boundaries suit milliseconds. These run from a small layer to a long agent run.
_SECONDS = (0.0001, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_MOST_SERIES = 500


class OpenTelemetryHooks(ForwardHooks):
    """Makes a span for each call, and measures it in the histogram `msgflux.call.duration`.

    The span is current during the call, so it joins the host's trace and is the parent of spans
    made inside. `HTTP` requests carry its `traceparent`. A call's attributes become the span's,
    except that `otel.name` and `otel.kind` set its name and kind. It needs
    `pip install opentelemetry-sdk`.

    Args:
        tracer_provider: By default, the global one.
        meter_provider: By default, the global one.
        values: Add arguments, outputs and exception messages, redacted and shortened.
        error_messages: Add exception messages alone.
        redact: What to leave out. `None` means the default policy.
    """

    def __init__(
        self,
        tracer_provider: TracerProvider | None = None,
        *,
        meter_provider: MeterProvider | None = None,
        values: bool = False,
        error_messages: bool = False,
        redact: Redactor | None = None,
    ) -> None:
        try:
            from opentelemetry import context, metrics, propagate, trace  # late: it is optional
        except ImportError as error:
            raise MissingDependencyError(
                "OpenTelemetryHooks needs OpenTelemetry. Run `pip install opentelemetry-sdk`.",
                name="opentelemetry",
            ) from error
        for name, given, method in (
            ("tracer_provider", tracer_provider, "get_tracer"),
            ("meter_provider", meter_provider, "get_meter"),
        ):
            if given is not None and not hasattr(given, method):
                raise UsageError(
                    f"{name} takes a provider, which has {method}(), not {type(given).__name__}."
                )
        self._show = Disclosure(values, error_messages, redact)
        self._context, self._trace, self._inject = context, trace, propagate.inject
        self._tracer = trace.get_tracer("msgflux", tracer_provider=tracer_provider)
        meter = metrics.get_meter("msgflux", meter_provider=meter_provider)
        self._durations = meter.create_histogram(
            "msgflux.call.duration",
            "s",
            "How long a module's call took.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self._series: set[tuple[str, str]] = set()
        self._open: dict[int, tuple[Span, Context, Any, tuple[str, str]]] = {}

    def on_forward_begin(self, call: Call) -> None:
        """Start the span, and make it current."""
        show = self._show
        name, path = place = show.label(call.name), show.label(call.path)
        stated = dict(call.attributes)
        title, kind = stated.pop("otel.name", name), stated.pop("otel.kind", "")
        kinds = self._trace.SpanKind
        span = self._tracer.start_span(
            show.label(title),
            kind=kinds.__members__.get(str(getattr(kind, "name", kind)).upper(), kinds.INTERNAL),
            attributes=_flat(show.facts(stated)) | _place(name, path),
        )
        context = self._trace.set_span_in_context(span)
        self._open[call.id] = span, context, self._context.attach(context), place
        if span.is_recording():
            span.set_attributes({"msgflux.call_id": call.id, "msgflux.trace_id": call.trace_id})
            _set(span, show.facts(call.metadata), "msgflux.metadata.")
            if show.values:
                _set(span, {"msgflux.arguments": show.arguments(call)})

    def on_forward_end(self, call: Call) -> None:
        """End the span."""
        if (opened := self._open.pop(call.id, None)) is None:
            return
        span, context, token, place = opened
        try:
            if call.replayed:
                span.set_attribute("msgflux.replayed", True)
            else:
                self._measure(call, place)
            if span.is_recording():
                self._describe(span, call)
        finally:
            # The collector closes an abandoned coroutine from some other context.
            if not isinstance(call.error, GeneratorExit) or self._context.get_current() is context:
                self._context.detach(token)
            span.end()

    def _propagate(self, headers: dict[str, str]) -> None:
        self._inject(headers)

    def _measure(self, call: Call, place: tuple[str, str]) -> None:
        if len(self._series) < _MOST_SERIES:
            self._series.add(place)
        elif place not in self._series:  # names made from data must not flood the backend
            place = "other", "other"
        labels = {**_place(*place), "msgflux.status": call.status}
        if call.status == "error":
            labels["error.type"] = type(call.error).__name__
        self._durations.record(call.duration_ns / 1e9, labels)

    def _describe(self, span: Span, call: Call) -> None:
        show, attributes = self._show, dict(call.attributes)
        if (name := attributes.pop("otel.name", None)) is not None:
            span.update_name(show.label(name))
        attributes.pop("otel.kind", None)
        _set(span, show.facts(attributes))
        span.set_attribute("msgflux.status", call.status)
        if show.values and call.status == "ok":
            _set(span, {"msgflux.output": show.value(call.output)})
        if error := show.error(call):
            span.set_attribute("error.type", error.type)
            span.set_status(self._trace.StatusCode.ERROR, str(error))
            span.add_event("exception", _exception(error))


def _place(name: str, path: str) -> dict[str, str]:
    return {"msgflux.name": name, "msgflux.path": path}


def _exception(error: ErrorSummary) -> dict[str, str]:
    fields = {"exception.type": error.type, "exception.stacktrace": "\n".join(error.frames)}
    return fields if error.message is None else {**fields, "exception.message": error.message}


def _set(span: Span, facts: dict[str, Any], prefix: str = "") -> None:
    span.set_attributes(_flat(facts, prefix))


def _flat(facts: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every backend takes a scalar, or a list of one type. Anything else goes as JSON text."""
    flat = {}
    for key, value in facts.items():
        kinds = set(map(type, value)) if isinstance(value, list) else {type(value)}
        fits = len(kinds) <= 1 and kinds <= {str, bool, int, float}
        flat[prefix + key] = value if fits else as_json(value)
    return flat
