"""Verifies the whole ledger while it takes writes: every wallet, closed day and transfer."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from datetime import date, datetime
from uuid import UUID

import msgspec
import psycopg
from sqlalchemy import func, insert, select, text
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_incrementing

from app.books.closing.digest import DayFacts, measure_day
from app.books.history import EVENTS_PER_RANGE, WalletRange, long_transaction, wallet_ranges
from app.books.repair.service import find_discrepancies
from app.books.verify.checking import check_range
from app.books.verify.replay import Damage
from app.ledger.database import Database
from app.ledger.days.tables import closed_days, verifications
from app.ledger.days.totals import LONG_SECONDS, Total, stored_totals, within
from app.ledger.tables import events, wallets
from schema import ARCHIVE_LOCK
from sharding.batching import is_transient
from sharding.connections import connect

TRIES = 4

_WRONG_SUMS = text("""
    SELECT account FROM closed_totals FULL JOIN (
        SELECT account, type, sum(debits) AS debits, sum(credits) AS credits
        FROM day_totals GROUP BY account, type
    ) AS days USING (account, type)
    WHERE (closed_totals.debits, closed_totals.credits) IS DISTINCT FROM (days.debits, days.credits)
    LIMIT 1
""")

_LOST_FROM_ARCHIVE = text("""
    SELECT account FROM (
        SELECT account, sum((sides ->> 0)::bigint) AS debits, sum((sides ->> 1)::bigint) AS credits
        FROM balance_snapshots, jsonb_each(turnover) AS months (account, sides)
        WHERE updated_at < :archived_before GROUP BY account
        UNION ALL
        SELECT account COLLATE "default", -debits, -credits FROM day_totals WHERE day < :day
    ) AS parts
    GROUP BY account HAVING sum(debits) <> 0 OR sum(credits) <> 0 LIMIT 1
""")

# Is called with the current step, the amount done, and the total.
OnProgress = Callable[[str, int, int], None]


class Verification(msgspec.Struct):
    wallets: int = 0
    events: int = 0
    days: int = 0
    damage: list[Damage] = []
    # Harmless work that a crash left half done. A repeat or `bolso repair` finishes it.
    unfinished: list[Damage] = []
    archived_before: datetime | None = None


async def verify(
    database: Database,
    url: str,
    on_progress: OnProgress,
    *,
    jobs: int,
    deep: bool = False,
    wallet_id: UUID | None = None,
    kept_digests: Sequence[str] = (),
) -> Verification:
    with connect(url) as lock_holder, lock_holder.transaction():
        lock_holder.execute("SELECT pg_advisory_xact_lock_shared(%s)", [ARCHIVE_LOCK])
        archived_before = await database.archived_before()
        if wallet_id:
            verdict = _verify_range(url, WalletRange(wallet_id, wallet_id), archived_before, deep)
        else:
            verdict = await _verify_wallets(database, url, archived_before, deep, jobs, on_progress)
            async for damage in verify_days(database, on_progress, kept_digests):
                verdict.damage.append(damage)
            # Transfers are checked from the events and their sums, so those must be sound first.
            if not verdict.damage:
                on_progress("Checking transfers", 0, 1)
                for discrepancy in await find_discrepancies(database):
                    found = verdict.unfinished if discrepancy.harmless else verdict.damage
                    found.append(Damage("transfer", discrepancy.finding, discrepancy.wallet_id))
            [(verdict.days,)] = await database.run(select(func.count()).select_from(closed_days))
            await database.run(
                insert(verifications).values(events=verdict.events, faults=len(verdict.damage))
            )
    verdict.archived_before = archived_before
    return verdict


async def _verify_wallets(
    database: Database,
    url: str,
    archived_before: datetime | None,
    deep: bool,
    jobs: int,
    on_progress: OnProgress,
) -> Verification:
    # Each wallet's count is capped, since a range can't split a wallet, and its version may be
    # damaged.
    size = select(func.sum(func.least(func.greatest(wallets.c.version, 1), EVENTS_PER_RANGE)))
    [(count,)] = await database.run(size, LONG_SECONDS)
    ranges = wallet_ranges(int(count or 0) // EVENTS_PER_RANGE + 1)
    if len(ranges) == 1:
        return _verify_range(url, ranges[0], archived_before, deep)
    whole, loop = Verification(), asyncio.get_running_loop()
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _become_child)
    try:
        parts = [
            loop.run_in_executor(pool, _verify_range, url, s, archived_before, deep) for s in ranges
        ]
        for done, next_part in enumerate(parts, 1):
            part = await next_part
            whole.wallets += part.wallets
            whole.events += part.events
            whole.damage += part.damage
            on_progress("Replaying wallets", done, len(ranges))
    finally:
        pool.shutdown(cancel_futures=True)
    return whole


def _become_child() -> None:
    """Lowers this process's priority in favour of the API, and makes it end with its parent."""

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    os.nice(19)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


# A shard may move away during the query.
@retry(
    retry=retry_if_exception(
        lambda error: isinstance(error, psycopg.Error) and is_transient(error)
    ),
    stop=stop_after_attempt(TRIES),
    wait=wait_incrementing(start=1, increment=1),
    reraise=True,
)
def _verify_range(
    url: str, id_range: WalletRange, archived_before: datetime | None, deep: bool
) -> Verification:
    verdict = Verification()
    with connect(url) as connection, long_transaction(connection):
        for checked in check_range(connection, id_range, archived_before, deep):
            verdict.wallets += 1
            verdict.events += checked.events
            verdict.damage += checked.damage
    return verdict


async def verify_days(
    database: Database,
    on_progress: OnProgress,
    kept_digests: Sequence[str] = (),
    before: date = date.max,
) -> AsyncIterator[Damage]:
    """An archived day is checked against its stored totals, and any other against its events."""
    archived_before, previous, sound = await database.archived_before(), "", set[str]()
    days = await database.run(
        select(closed_days).where(closed_days.c.day < before).order_by(closed_days.c.day)
    )
    intact = True
    for done, day in enumerate(days, 1):
        async with database.transaction(LONG_SECONDS) as connection:
            totals = sorted(map(Total.of, await connection.execute(stored_totals(day.day))))
            facts = stored = DayFacts(day.day, day.events, day.chains, totals)
            if not archived_before or day.ends_at > archived_before:
                facts = await measure_day(connection, database.calendar, day.day)
        if facts != stored or facts.digest(previous) != day.digest:
            intact = False
            counts = f"It closed with {day.events} events, and has {facts.events}"
            yield Damage("day", f"{day.day} is not as it was closed. {counts}.")
        elif intact:
            sound.add(day.digest)
        previous = day.digest
        on_progress("Checking closed days", done, len(days))
    if days and not archived_before:
        early = select(events.wallet_id).where(within(None, database.calendar.start(days[0].day)))
        for (wallet_id,) in await database.run(early.limit(1), LONG_SECONDS):
            yield Damage("day", "The event is older than the first closed day.", wallet_id, 1)
    if archived_before:
        query = _LOST_FROM_ARCHIVE.bindparams(
            archived_before=archived_before, day=database.calendar.day_of(archived_before)
        )
        for (account,) in await database.run(query, LONG_SECONDS):
            yield Damage(
                "day",
                f"The archived months' snapshots differ from the days' totals for {account}.",
            )
    for digest in set(kept_digests) - sound:
        yield Damage("day", f"Today's history does not lead to the digest {digest}.")
    for (account,) in await database.run(_WRONG_SUMS, LONG_SECONDS):
        yield Damage("totals", f"The sums of closed days are wrong for {account}, at least.")
