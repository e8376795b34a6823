"""Opens the sinks that this process has settings for."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from app.events.cache import balance_cache
from app.events.errors import SinkError, require_extra
from app.events.settings import KafkaSettings, WebhookSettings
from app.events.sinks.interface import Sink
from app.events.sinks.redis import CacheSink
from app.events.sinks.webhook import open_webhook
from app.ledger.services import Services


@asynccontextmanager
async def open_sinks(services: Services) -> AsyncIterator[list[Sink]]:
    kafka, webhook = KafkaSettings(), WebhookSettings()
    sinks: list[Sink] = []
    async with AsyncExitStack() as stack:
        if kafka.kafka_brokers:
            require_extra("kafka", "confluent_kafka", "BOLSO_KAFKA_BROKERS")
            from app.events.sinks.kafka import open_kafka

            sinks.append(stack.enter_context(open_kafka(kafka)))
        if webhook.webhook_url:
            sinks.append(await stack.enter_async_context(open_webhook(webhook)))
        if cache := balance_cache(services):
            sinks.append(CacheSink(cache, services.ledger))
        if len({sink.name for sink in sinks}) < len(sinks):
            raise SinkError("Two sinks have the same name.")
        yield sinks
