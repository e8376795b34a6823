"""Metrics that are read from the database on a scrape. Every API reports the same values."""

import asyncio
import time
from collections.abc import Iterator

import psycopg
import structlog
from prometheus_client.core import GaugeMetricFamily
from psycopg import AsyncConnection
from psycopg.rows import dict_row

from sharding.router import Router

FRESH_SECONDS = 1
QUERY_SECONDS = 3
# The outbox has no index on time, which every purchase would pay for. Past this many rows it is
# sampled, so that a scrape stays cheap.
OUTBOX_ROWS_TO_READ = 50_000
FIRST_SAMPLE_PERCENT = 0.5

FIGURES = {
    "outbox_events": "Events that wait, once for each sink that is behind.",
    "outbox_lag_seconds": "The age of the oldest of those.",
    "pending_orders": "Funding orders that are not yet credited in full.",
    "pending_order_age_seconds": "The age of the oldest of those.",
    "last_close_timestamp_seconds": "When a day was last closed. 0 for never.",
    "last_verification_timestamp_seconds": "When the books were last verified. 0 for never.",
    "last_verification_faults": "What that verification found.",
}

# This reads the index, since the table keeps the empty pages of the largest backlog it has had.
_OUTBOX = """
    SELECT prepare_outbox_scan();
    SELECT count(*) AS outbox_events,
        extract(epoch FROM now() - min(created_at)) AS outbox_lag_seconds
    FROM outbox WHERE sink >= 0
"""
_OUTBOX_SAMPLE = """
    SELECT round(count(*) * 100 / %(percent)s) AS outbox_events,
        extract(epoch FROM now() - min(created_at)) AS outbox_lag_seconds
    FROM outbox TABLESAMPLE SYSTEM (%(percent)s)
"""
_ORDERS = """
    SELECT count(*) AS pending_orders,
        extract(epoch FROM now() - min(created_at)) AS pending_order_age_seconds
    FROM funding_orders JOIN (
        SELECT wallet_id, order_id FROM funding_pages WHERE credited_at IS NULL GROUP BY 1, 2
    ) AS pending USING (wallet_id, order_id)
"""
_BOOKS = """
    SELECT
        (SELECT extract(epoch FROM max(closed_at)) FROM closed_days)
            AS last_close_timestamp_seconds,
        (SELECT extract(epoch FROM max(finished_at)) FROM verifications)
            AS last_verification_timestamp_seconds,
        (SELECT faults FROM verifications ORDER BY finished_at DESC LIMIT 1)
            AS last_verification_faults
"""

log = structlog.get_logger()


class LedgerFigures:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._figures: dict[str, float] = {}
        self._read_at = -float("inf")
        self._lock = asyncio.Lock()

    async def refresh(self) -> None:
        """Concurrent scrapes share one read. A figure that can't be read is left out."""
        async with self._lock:
            if time.monotonic() - self._read_at < FRESH_SECONDS:
                return
            figures: dict[str, float] = {}
            try:
                async with self._router.connection(None, QUERY_SECONDS) as connection:
                    # This comes first, since it works even when a worker node is down.
                    figures |= await _read(connection, _BOOKS)
                    figures |= await _read(connection, _ORDERS)
                    figures |= await _read_outbox(connection)
            except psycopg.Error as error:
                log.warning("ledger_figures_not_read", error=type(error).__name__)
            self._figures, self._read_at = figures, time.monotonic()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        complete = self._figures.keys() == FIGURES.keys()
        yield GaugeMetricFamily("bolso_ledger_figures_up", "Whether all could be read.", complete)
        for name, value in self._figures.items():
            yield GaugeMetricFamily(f"bolso_{name}", FIGURES[name], value)


async def _read_outbox(connection: AsyncConnection) -> dict[str, float]:
    rows = (await _read(connection, _OUTBOX_SAMPLE, percent=FIRST_SAMPLE_PERCENT))["outbox_events"]
    if rows <= OUTBOX_ROWS_TO_READ:
        return await _read(connection, _OUTBOX)
    return await _read(connection, _OUTBOX_SAMPLE, percent=100 * OUTBOX_ROWS_TO_READ / rows)


async def _read(connection: AsyncConnection, query: str, **parameters: float) -> dict[str, float]:
    # Without a limit on the server, the query would go on after the connection is cut.
    script = f"SET LOCAL statement_timeout = '{QUERY_SECONDS}s'; {query}"
    cursor = psycopg.AsyncClientCursor(connection, row_factory=dict_row)
    await cursor.execute(script, parameters)
    [row] = await (await cursor.set_result(-1)).fetchall()
    return {name: float(value or 0) for name, value in row.items()}
