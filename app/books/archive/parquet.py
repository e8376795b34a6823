"""A month's events as a Parquet file, with the columns of `ledger_events`."""

import json
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from app.ledger.calendar import DAY
from app.ledger.events import NO_HASH, Event

ROWS_PER_GROUP = 20_000

_TIME = pa.timestamp("us", "UTC")
_TYPES = {
    **dict.fromkeys(("wallet_id", *Event.__struct_fields__), pa.string()),
    **dict.fromkeys(("sequence", "amount", "program_version", "hash_version"), pa.int64()),
    **dict.fromkeys(("created_at", "expires_at"), _TIME),
    "leg_accounts": pa.list_(pa.string()),
    "leg_amounts": pa.list_(pa.int64()),
}
SCHEMA = pa.schema(_TYPES)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


# For each column that is stored as text, the functions that encode and decode it.
_AS_TEXT: dict[str, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    **dict.fromkeys(("wallet_id", "employer_id", "card_ref", "fingerprint"), (str, str)),
    **dict.fromkeys(("details", "balances"), (_json, json.loads)),
    "hash": (lambda stored: stored.removeprefix(NO_HASH), lambda digits: NO_HASH + digits),
}


def open_writer(path: Path) -> Any:
    return pq.ParquetWriter(path, SCHEMA, compression="zstd", write_page_checksum=True)


def write_events(writer: Any, events: Sequence[Event]) -> None:
    columns = {name: [getattr(event, name) for event in events] for name in _TYPES}
    _convert(columns, 0)
    writer.write_table(pa.table(columns, SCHEMA))


def read_events(path: Path) -> Iterator[list[Event]]:
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        for group in range(file.num_row_groups):
            yield _as_events(file.read_row_group(group))


def read_by_day(path: Path, start: datetime, end: datetime) -> Iterator[list[Event]]:
    """Yields events by day. The file is sorted by wallet, so one pass a day keeps memory flat."""
    time = pc.field("created_at")
    with pq.ParquetFile(path, page_checksum_verification=True) as file:
        for day in (start + passed * DAY for passed in range((end - start).days + 1)):
            events, today = [], (time >= day) & (time < day + DAY)
            for group in range(file.num_row_groups):
                events += _as_events(file.read_row_group(group).filter(today))
                if len(events) >= ROWS_PER_GROUP:
                    yield events
                    events = []
            yield events


def _as_events(table: Any) -> list[Event]:
    columns = table.to_pydict()
    _convert(columns, 1)
    rows = (dict(zip(columns, r, strict=True)) for r in zip(*columns.values(), strict=True))
    return [msgspec.convert(row, Event) for row in rows]


def _convert(columns: dict[str, list[Any]], direction: int) -> None:
    for name, ways in _AS_TEXT.items():
        columns[name] = [None if v is None else ways[direction](v) for v in columns[name]]
