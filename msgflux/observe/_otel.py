"""One OpenTelemetry span for each call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from msgflux.errors import MissingDependencyError, UsageError
from msgflux.observe._content import inputs, is_chat, outputs
from msgflux.observe._disclosure import Disclosure, as_json, route_of
from msgflux.observe._metrics import Labels, Metrics
from msgflux.records import ErrorSummary
from msgflux.runtime import Call, ForwardHooks
from msgflux.runtime.internal import TokenTally, tokens_in
from msgflux.values import Redactor

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, SpanKind, TracerProvider


class _Open(NamedTuple):
    """The span of a call that is running."""

    span: Span
    context: Context
    token: Any  # restores the context from before
    place: Labels
    stated: dict[str, Any]  # the call's attributes when it began
    tally: TokenTally


class OpenTelemetryHooks(ForwardHooks):
    """Makes a span for each call, and measures durations and tokens.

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
        self._metrics = Metrics(meter, self._show)
        self._open: dict[int, _Open] = {}

    def on_forward_begin(self, call: Call) -> None:
        """Start the span, and make it current."""
        show, stated = self._show, dict(call.attributes)
        name = show.label(call.name)
        place = {"msgflux.name": name, "msgflux.path": show.label(call.path)}
        first = self._attributes(stated) | place
        span = self._tracer.start_span(
            show.label(stated["otel.name"]) if stated.get("otel.name") else name,
            kind=self._kind(stated.get("otel.kind")),
            attributes=first,
        )
        context = self._trace.set_span_in_context(span)
        token = self._context.attach(context)
        self._open[call.id] = _Open(span, context, token, place, stated, TokenTally())
        if span.is_recording():
            ids: dict[str, Any] = {"msgflux.call_id": call.id, "msgflux.trace_id": call.trace_id}
            metadata = _flat(show.facts(call.metadata), "msgflux.metadata.")
            # The first ones again, since a span keeps only those that its sampler hands back.
            span.set_attributes(first | ids | metadata)
            if show.values:
                span.set_attributes(_flat(inputs(call, show)))

    def on_forward_end(self, call: Call) -> None:
        """End the span."""
        if (opened := self._open.pop(call.id, None)) is None:
            return
        try:
            parent = self._open.get(call.parent.id) if call.parent else None
            above = parent.tally if parent else None
            tokens = opened.tally.close(_with_usage(call), call.replayed, above)
            if not call.replayed:
                self._metrics.record(call, opened.place, tokens)
            if opened.span.is_recording():
                self._describe(opened, call, tokens)
        finally:
            # The collector closes an abandoned coroutine from some other context.
            abandoned = isinstance(call.error, GeneratorExit)
            if not abandoned or self._context.get_current() is opened.context:
                self._context.detach(opened.token)
            opened.span.end()

    def _propagate(self, headers: dict[str, str]) -> None:
        self._inject(headers)

    def _kind(self, given: object) -> SpanKind:
        kinds = self._trace.SpanKind
        if given is None:
            return kinds.INTERNAL
        return kinds.__members__.get(str(getattr(given, "name", given)).upper(), kinds.INTERNAL)

    def _attributes(self, attributes: Mapping[str, Any], *known: str) -> dict[str, Any]:
        """Those that go on a span as they are. Tokens go through the tally."""
        if not attributes:
            return {}
        skip = {"otel.name", "otel.kind", *tokens_in(attributes), *known}
        facts = self._show.facts(attributes, skip)
        if "url.full" in facts and not self._show.values:
            facts["url.full"] = route_of(str(facts["url.full"]))
        return _flat(facts)

    def _describe(self, opened: _Open, call: Call, tokens: Mapping[str, int]) -> None:
        span, show, attributes = opened.span, self._show, dict(call.attributes)
        known = [name for name, value in opened.stated.items() if attributes.get(name) is value]
        if attributes.get("otel.name") and "otel.name" not in known:
            span.update_name(show.label(attributes["otel.name"]))
        facts = self._attributes(attributes, *known) | show.facts(tokens)
        facts["msgflux.status"] = call.status
        if call.replayed:
            facts["msgflux.replayed"] = True
        if error := show.error(call):
            # The HTTP conventions want no description of an error that its status code explains.
            code = attributes.get("http.response.status_code")
            explained = facts.setdefault("error.type", error.type) == str(code)
            span.set_status(self._trace.StatusCode.ERROR, None if explained else str(error))
            span.add_event("exception", _exception(error))
        span.set_attributes(facts)
        if show.values and is_chat(attributes) and not is_chat(opened.stated):
            span.set_attributes(_flat(inputs(call, show)))
        if show.values and call.status == "ok":
            span.set_attributes(_flat(outputs(call, show)))


def _with_usage(call: Call) -> dict[str, Any]:
    """A call's attributes, with the tokens of its reply if it is a model that annotated none."""
    attributes = dict(call.attributes)
    if ("flow.turn" in attributes or is_chat(attributes)) and not tokens_in(attributes):
        from msgflux.models import Reply  # late, since it loads pydantic and httpx
        from msgflux.models.internal import usage_attributes

        if isinstance(call.output, Reply):
            attributes |= usage_attributes(call.output.usage)
    return attributes


def _exception(error: ErrorSummary) -> dict[str, str]:
    fields = {"exception.type": error.type, "exception.stacktrace": "\n".join(error.frames)}
    return fields if error.message is None else {**fields, "exception.message": error.message}


def _flat(facts: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every backend takes a scalar, or a list of one type. Anything else goes as JSON text."""
    flat = {}
    for key, value in facts.items():
        kinds = set(map(type, value)) if isinstance(value, list) else {type(value)}
        fits = len(kinds) <= 1 and kinds <= {str, bool, int, float}
        flat[prefix + key] = value if fits else as_json(value)
    return flat
