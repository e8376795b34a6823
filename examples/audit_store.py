"""Keeps every event from Kafka in SQLite, for auditors and BI tools.

python examples/audit_store.py --brokers 127.0.0.1:9092
sqlite3 audit.db 'SELECT * FROM daily_totals; SELECT * FROM gaps'
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
from confluent_kafka import Consumer

SCHEMA = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS events (
        wallet_id text, sequence integer, time text, type text, event text,
        PRIMARY KEY (wallet_id, sequence));
    -- If a known event comes with another hash, the ledger was restored from a backup. It has
    -- lost the event that we stored and all later ones, so those move to void_events.
    CREATE TABLE IF NOT EXISTS void_events AS SELECT * FROM events WHERE false;
    CREATE TRIGGER IF NOT EXISTS voiding BEFORE INSERT ON events
    WHEN json_extract(new.event, '$.data.hash') <> (
        SELECT json_extract(event, '$.data.hash') FROM events
        WHERE wallet_id = new.wallet_id AND sequence = new.sequence)
    BEGIN
        INSERT INTO void_events
        SELECT * FROM events WHERE wallet_id = new.wallet_id AND sequence >= new.sequence;
        DELETE FROM events WHERE wallet_id = new.wallet_id AND sequence >= new.sequence;
    END;
    CREATE VIEW IF NOT EXISTS legs AS
        SELECT wallet_id, sequence, time, events.type,
            json_extract(value, '$.account') AS account, json_extract(value, '$.side') AS side,
            json_extract(value, '$.amount') AS amount
        FROM events, json_each(event, '$.data.legs');
    -- Days are in São Paulo's time zone.
    CREATE VIEW IF NOT EXISTS daily_totals AS
        SELECT date(time, '-3 hours') AS day, type, account, side, sum(amount) AS centavos
        FROM legs GROUP BY 1, 2, 3, 4;
    -- These wallets have missing events, and need `bolso events replay`.
    CREATE VIEW IF NOT EXISTS gaps AS
        SELECT wallet_id, max(sequence) - count(*) AS missing
        FROM events GROUP BY wallet_id HAVING missing > 0;
"""
INSERT = "INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?)"


def as_row(record: bytes) -> tuple[str, int, str, str, str]:
    event = json.loads(record)
    return (
        event["subject"],
        event["data"]["sequence"],
        event["time"],
        event["type"],
        record.decode(),
    )


def main(
    brokers: Annotated[str, typer.Option(envvar="BOLSO_KAFKA_BROKERS")],
    topic: Annotated[str, typer.Option(envvar="BOLSO_KAFKA_TOPIC")] = "bolso.events",
    group: str = "audit-store",
    store: Path = Path("audit.db"),
) -> None:
    options = {
        "bootstrap.servers": brokers,
        "group.id": group,
        "auto.offset.reset": "earliest",
        "enable.auto.offset.store": False,
        # The topic may not exist until the first event.
        "topic.metadata.refresh.interval.ms": 5_000,
    }
    with closing(sqlite3.connect(store)) as database, closing(Consumer(options)) as consumer:
        database.executescript(SCHEMA)
        consumer.subscribe([topic])
        while True:
            records = []
            for record in consumer.consume(1_000, timeout=0.5):
                if record.error():
                    typer.echo(record.error(), err=True)
                else:
                    records.append(record)
            # The primary key drops duplicates. Offsets are stored after the commit, so a crash can
            # repeat events but never lose one.
            with database:
                database.executemany(INSERT, [as_row(record.value() or b"") for record in records])
            for record in {record.partition(): record for record in records}.values():
                consumer.store_offsets(record)


if __name__ == "__main__":
    typer.run(main)
