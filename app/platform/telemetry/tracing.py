"""OpenTelemetry traces. A batch serves many requests, so each one carries its context in `Origin`.

No span holds a path, a body or an error's text, because any of them can hold a card token.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from app.platform.cpfs import without_cpfs
from app.platform.telemetry.per_second import PerSecond

_tracer = trace.get_tracer("bolso")
_w3c = TraceContextTextMapPropagator()


class TracingError(Exception):
    pass


def tracing_is_on() -> bool:
    """Reads OpenTelemetry's own variables, and raises if they ask for something unsupported."""
    if not (endpoint := _otlp_variable("ENDPOINT")):
        return False
    if not endpoint.startswith(("http://", "https://")):
        raise TracingError("OTEL_EXPORTER_OTLP_ENDPOINT must be like http://collector:4318.")
    if _otlp_variable("PROTOCOL") not in ("", "http/protobuf"):
        raise TracingError("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf.")
    try:
        import opentelemetry.exporter.otlp.proto.http.trace_exporter  # noqa: F401
    except ImportError:
        raise TracingError("Traces need an extra: pip install 'bolso[tracing]'") from None
    return True


def _otlp_variable(name: str) -> str:
    general = os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or general


@contextmanager
def exporting_traces(service: str) -> Iterator[None]:
    if not tracing_is_on():
        yield
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    ours = Resource.create({"service.name": service, "service.version": version("bolso")})
    provider = TracerProvider(
        resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
    )
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


class RequestSpans:
    """Limits how many traces start each second, so that their cost does not grow with the load."""

    def __init__(self, per_second: int) -> None:
        self._per_second = per_second
        self._this_second = PerSecond()

    def start(self, route: tuple[str, str], traceparent: bytes | None) -> Span | None:
        parent = context_of(traceparent.decode("latin-1")) if traceparent else None
        # A request with a `traceparent` is exempt, since its caller has already done the sampling.
        if not parent and self._this_second.count_one() > self._per_second:
            return None
        attributes = {"http.request.method": route[0], "http.route": route[1]}
        span = _tracer.start_span(" ".join(route), parent, SpanKind.SERVER, attributes)
        return span if span.is_recording() else None


def end_request(span: Span, status: int, correlation_id: str) -> None:
    span.set_attribute("http.response.status_code", status)
    span.set_attribute("correlation_id", without_cpfs(correlation_id))
    if status >= 500:
        span.set_status(StatusCode.ERROR)
    span.end()


def traceparent_of(span: Span) -> str:
    carrier: dict[str, str] = {}
    _w3c.inject(carrier, trace.set_span_in_context(span))
    return carrier["traceparent"]


def past_span(name: str, traceparent: str, seconds: float) -> None:
    """Records a span for a step that has just ended."""
    began = time.time_ns() - int(seconds * 1e9)
    _tracer.start_span(name, context_of(traceparent), start_time=began).end()


@contextmanager
def spans(name: str, traceparents: Sequence[str], **attributes: int) -> Iterator[list[Span]]:
    """Records one call to another server, as a span in each trace that waits for the call."""
    started = [
        _tracer.start_span(name, context_of(traceparent), SpanKind.CLIENT, attributes)
        for traceparent in traceparents
    ]
    try:
        yield started
    except Exception as error:
        for span in started:
            span.set_status(StatusCode.ERROR, type(error).__name__)
        raise
    finally:
        for span in started:
            span.end()


def context_of(traceparent: str) -> Context:
    """Returns an empty context for a malformed `traceparent`."""
    return _w3c.extract({"traceparent": traceparent})
