"""The pool of queries through the coordinator, reported beside the router's own."""

from sqlalchemy import event

from app.ledger.database import CONNECTIONS, Database
from sharding.metrics import POOL_IN_USE, POOL_LIMIT


def watch_reads(database: Database) -> None:
    POOL_LIMIT.labels("reports").set(CONNECTIONS)
    in_use, engine = POOL_IN_USE.labels("reports"), database.engine.sync_engine
    # A set, since a connection that could not be opened is checked in without having been out.
    out: set[object] = set()

    @event.listens_for(engine, "checkout")
    def taken(_: object, slot: object, __: object) -> None:
        out.add(slot)
        in_use.set(len(out))

    @event.listens_for(engine, "checkin")
    def returned(_: object, slot: object) -> None:
        out.discard(slot)
        in_use.set(len(out))
