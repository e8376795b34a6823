"""Continues a request's trace through the delivery of its event."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

import msgspec
from opentelemetry import trace

from app.events.sinks.interface import EventGroup
from app.platform.telemetry.tracing import context_of, traceparent_of

_tracer = trace.get_tracer("bolso.relay")


class Trace(msgspec.Struct, gc=False):
    wallet_id: UUID
    sequence: int
    traceparent: str


@contextmanager
def delivery_spans(sink: str, groups: list[EventGroup], traces: list[Trace]) -> Iterator[None]:
    """Gives each traced message a span, and sets the message's `traceparent` to that span."""
    parents = {(t.wallet_id, t.sequence): t.traceparent for t in traces}
    spans = []
    for group in groups if parents else ():
        for index, (event, message) in enumerate(zip(group.events, group.messages, strict=True)):
            if parent := parents.get((event.wallet_id, event.sequence)):
                span = _tracer.start_span(
                    "deliver",
                    context_of(parent),
                    trace.SpanKind.PRODUCER,
                    {"bolso.sink": sink, "cloudevents.event_id": message.id},
                )
                # A worker that exports no traces passes on the request's own context.
                is_valid = span.get_span_context().is_valid
                message.traceparent = traceparent_of(span) if is_valid else parent
                spans.append((span, group, index))
    try:
        yield
    finally:
        for span, group, index in spans:
            if index >= group.delivered and group.failure:
                span.set_status(trace.StatusCode.ERROR, group.failure.reason)
            span.set_attribute("bolso.delivered", index < group.delivered)
            span.end()
