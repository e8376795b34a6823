"""Metrics of the pool for queries through the coordinator. The router reports its own pools."""

from sqlalchemy import event

from app.ledger.database import CONNECTIONS, Database
from sharding.metrics import POOL_IN_USE, POOL_LIMIT


def watch_reads(database: Database) -> None:
    POOL_LIMIT.labels("reports").set(CONNECTIONS)
    in_use, engine = POOL_IN_USE.labels("reports"), database.engine.sync_engine
    # A counter would go wrong: a connection that fails to open has a checkin and no checkout.
    checked_out: set[object] = set()

    @event.listens_for(engine, "checkout")
    def taken(_: object, slot: object, __: object) -> None:
        checked_out.add(slot)
        in_use.set(len(checked_out))

    @event.listens_for(engine, "checkin")
    def returned(_: object, slot: object) -> None:
        checked_out.discard(slot)
        in_use.set(len(checked_out))
