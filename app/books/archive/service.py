"""Moves the oldest closed months to Parquet and back. Any step can be repeated.

It connects as the database's owner.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import psycopg
from more_itertools import chunked
from psycopg import sql
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_fixed

from app.books.archive import parquet
from app.books.history import (
    EVENTS_PER_RANGE,
    Programs,
    RowKind,
    long_transaction,
    read_history,
    store_events,
    wallet_ranges,
)
from app.books.verify import snapshots
from app.books.verify.replay import WalletReplay
from app.books.verify.service import OnProgress
from app.cards.purchases.rows import UNDONE
from app.ledger.calendar import Calendar, next_month
from app.ledger.database import ARCHIVE_NEWS_SECONDS
from app.ledger.days.cutoff import BooksError
from app.ledger.events import Event
from schema import ARCHIVE_LOCK
from sharding.connections import Connection
from sharding.local.files import flush_to_disk

LOCK_TRIES = 40

_canonical = msgspec.json.Encoder(order="sorted").encode
_PARTITIONS = """
    SELECT to_date(right(inhrelid::regclass::text, 7), 'YYYY_MM') AS month FROM pg_inherits
    WHERE inhparent = 'ledger_events'::regclass ORDER BY month
"""
# Each query finds a row if something still needs events from before the month's end.
_OBSTACLES = {
    "has events that a sink has not taken": "SELECT 1 FROM outbox WHERE created_at < %s LIMIT 1",
    "is needed by the worker": (
        "SELECT 1 FROM requests"
        f" WHERE due_at IS NOT NULL AND (due_at < %s OR scope = '{UNDONE}') LIMIT 1"
    ),
}


class Month(NamedTuple):
    month: date
    events: int
    file: str


class Archive:
    def __init__(self, admin: Connection, folder: Path) -> None:
        self._admin, self._folder = admin, folder
        [(self._ledger_id, zone)] = admin.execute("SELECT ledger_id, time_zone FROM ledger")
        self._calendar = Calendar(ZoneInfo(zone))

    def lock(self) -> None:
        """Takes two locks until the connection ends. `bolso cluster` takes the second one too."""
        locks = "SELECT pg_try_advisory_lock(%s), pg_try_advisory_lock(%s::regclass::oid::bigint)"
        if not all(self._admin.execute(locks, [ARCHIVE_LOCK, "ledger_events"]).fetchall()[0]):
            raise BooksError("Another archive, a verify or a change of the cluster is running.")

    def archived(self) -> list[Month]:
        query = "SELECT month, events, file FROM archived_months ORDER BY month"
        return [Month(*row) for row in self._admin.execute(query)]

    def closed(self, keep: int) -> list[Month]:
        """Lists the fully closed months that still have a partition, oldest first.

        The newest `keep` are left out, unless their archiving has already begun.
        """
        months = []
        for (month,) in self._admin.execute(_PARTITIONS).fetchall():
            [(events, is_closed)] = self._admin.execute(
                "SELECT sum(events) FILTER (WHERE day < %(next)s), max(day) >= %(next)s::date - 1"
                " FROM closed_days WHERE day >= %(first)s",
                {"first": month, "next": next_month(month)},
            )
            if is_closed:
                name = f"ledger-{self._ledger_id.hex[:8]}-{month:%Y-%m}.parquet"
                months.append(Month(month, int(events or 0), name))
        begun = {month.month for month in self.archived()}
        return [m for n, m in enumerate(months) if n < len(months) - keep or m.month in begun]

    def store(self, month: Month, on_progress: OnProgress) -> None:
        admin, end = self._admin, self._calendar.start(next_month(month.month))
        path = self._folder / month.file
        if month.month not in {done.month for done in self.archived()}:
            self._refuse_obstacles(month, end)
            self._copy(month, path, end, on_progress)
            admin.execute(
                "INSERT INTO archived_months (month, ends_at, events, file, sha256)"
                " VALUES (%s, %s, %s, %s, %s)",
                [month.month, end, month.events, month.file, _sha256(path)],
            )
        self._check_file(month)
        # After this wait, every API process knows that the month is archived.
        time.sleep(2 * ARCHIVE_NEWS_SECONDS)
        self._refuse_obstacles(month, end)
        partition = sql.Identifier(f"ledger_events_{month.month:%Y_%m}")
        self._between_writes(sql.SQL("DROP TABLE {}").format(partition))

    def restore(self, month: Month, on_progress: OnProgress) -> None:
        """Restores a month, which must be the newest archived one."""
        admin, path, done = self._admin, self._check_file(month), 0
        made = sql.SQL("SELECT make_partition({}::timestamp)").format(month.month)
        self._between_writes(made)
        bounds = [self._calendar.start(day) for day in (month.month, next_month(month.month))]
        count = "SELECT count(*) FROM ledger_events WHERE created_at >= %s AND created_at < %s"
        with admin.transaction():
            # The partition still has its events if archiving stopped just before dropping it.
            if not admin.execute(count, bounds).fetchall()[0][0]:
                # Events are stored a day at a time. Otherwise the index on time could not narrow a
                # query to one day.
                for events in parquet.read_by_day(path, *bounds):
                    store_events(admin, events)
                    done += len(events)
                    on_progress(f"Restoring {month.month:%Y-%m}", done, month.events)
            if admin.execute(count, bounds).fetchall()[0][0] != month.events:
                raise BooksError(
                    f"{month.month:%Y-%m} can't be restored with all of its {month.events} events."
                )
            admin.execute("DELETE FROM archived_months WHERE month = %s", [month.month])

    def _refuse_obstacles(self, month: Month, end: datetime) -> None:
        for obstacle, query in _OBSTACLES.items():
            if self._admin.execute(query.encode(), [end]).fetchall():
                raise BooksError(f"{month.month:%Y-%m} {obstacle}. Let `bolso worker` catch up.")

    def _copy(self, month: Month, path: Path, end: datetime, on_progress: OnProgress) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial_file, written, count = path.with_suffix(".part"), hashlib.sha256(), 0
        partial_file.touch(mode=0o600)
        with parquet.open_writer(partial_file) as writer:
            for events in self._replayed(month, end, on_progress):
                parquet.write_events(writer, events)
                written.update(_canonical(events))
                count += len(events)
        flush_to_disk(partial_file)
        read, done = hashlib.sha256(), 0
        for events in parquet.read_events(partial_file):
            read.update(_canonical(events))
            done += len(events)
            on_progress(f"Checking the copy of {month.month:%Y-%m}", done, count)
        if count != month.events or read.digest() != written.digest():
            raise BooksError(
                f"{partial_file} is not an exact copy of the month's {month.events} events."
            )
        partial_file.rename(path)
        flush_to_disk(self._folder)

    def _replayed(
        self, month: Month, end: datetime, on_progress: OnProgress
    ) -> Iterator[list[Event]]:
        """Verifies the month's events, and stores each wallet's state after the last of them."""
        admin, programs = self._admin, Programs(self._admin)
        start = self._calendar.start(month.month)
        [(now,)] = admin.execute("SELECT now()")
        ranges, events = wallet_ranges(month.events // EVENTS_PER_RANGE + 1), list[Event]()
        for done, id_range in enumerate(ranges, 1):
            states: list[dict[str, Any]] = []
            with long_transaction(admin):
                for wallet_id, history_rows in read_history(admin, id_range, start, end):
                    replay = WalletReplay(wallet_id, None, programs)
                    turnover: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
                    for _, kind, _, content in history_rows:
                        if kind == RowKind.ARCHIVED_STATE:
                            replay = WalletReplay.after_archive(wallet_id, content, programs)
                        else:
                            events += _replay_events(replay, content, turnover)
                        if len(events) >= parquet.ROWS_PER_GROUP:
                            yield events
                            events = []
                    if replay.state:
                        row = snapshots.snapshot_row(replay.state, self._calendar, now)
                        states.append(row | {"turnover": turnover})
            for some in chunked(states, 1_000):
                rows = msgspec.json.encode(some).decode()
                admin.execute(snapshots.STORE, {"rows": rows})
            on_progress(f"Copying {month.month:%Y-%m}", done, len(ranges))
        if events:
            yield events

    def _check_file(self, month: Month) -> Path:
        query = "SELECT sha256 FROM archived_months WHERE month = %s"
        [(stored,)], path = self._admin.execute(query, [month.month]), self._folder / month.file
        if not path.is_file() or _sha256(path) != stored:
            raise BooksError(f"{path} is missing, or is not the file that was archived.")
        return path

    @retry(
        retry=retry_if_exception_type(
            (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected)
        ),
        stop=stop_after_attempt(LOCK_TRIES),
        wait=wait_fixed(1),
        reraise=True,
    )
    def _between_writes(self, statement: sql.Composed) -> None:
        """Changes partitions with a short lock timeout, since writes queue behind the lock."""
        with self._admin.transaction():
            self._admin.execute("SET LOCAL citus.propagate_set_commands = 'local'")
            self._admin.execute("SET LOCAL lock_timeout = '250ms'")
            self._admin.execute(statement)


def _replay_events(
    replay: WalletReplay, content: str, turnover: defaultdict[str, list[int]]
) -> list[Event]:
    events = replay.read(content)
    for event in events:
        replay.apply(event)
        for account, amount in zip(event.leg_accounts, event.leg_amounts, strict=True):
            turnover[account][amount < 0] += abs(amount)
    return events


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
