"""Continues a request's trace through the delivery of its event."""

from collections.abc import Iterator
from contextlib import contextmanager
from uuid import UUID

import msgspec
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from app.events.sinks.interface import EventGroup

_tracer = trace.get_tracer("bolso.relay")
_propagator = TraceContextTextMapPropagator()


class Trace(msgspec.Struct, gc=False):
    wallet_id: UUID
    sequence: int
    traceparent: str


@contextmanager
def delivery_spans(sink: str, parcels: list[EventGroup], traces: list[Trace]) -> Iterator[None]:
    """Each traced message gets a span, and names that span as its `traceparent`."""
    parents = {(t.wallet_id, t.sequence): t.traceparent for t in traces}
    spans = []
    for parcel in parcels if parents else ():
        for index, (event, message) in enumerate(zip(parcel.events, parcel.messages, strict=True)):
            if parent := parents.get((event.wallet_id, event.sequence)):
                carrier = {"traceparent": parent}
                span = _tracer.start_span(
                    "deliver",
                    _propagator.extract(carrier),
                    trace.SpanKind.PRODUCER,
                    {"bolso.sink": sink, "cloudevents.event_id": message.id},
                )
                _propagator.inject(carrier, trace.set_span_in_context(span))
                message.traceparent = carrier["traceparent"]
                spans.append((span, parcel, index))
    try:
        yield
    finally:
        for span, parcel, index in spans:
            if index >= parcel.taken and parcel.failure:
                span.set_status(trace.StatusCode.ERROR, parcel.failure.reason)
            span.set_attribute("bolso.delivered", index < parcel.taken)
            span.end()
