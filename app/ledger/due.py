"""Finds the positions that are due, such as expired holds, and hands them to a job."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from uuid import UUID

import structlog
from sqlalchemy import func, select

from app.ledger.commands import PositionKey
from app.ledger.database import Database
from app.ledger.tables import requests

AT_ONCE = 500

log = structlog.get_logger()


async def work_on_due(
    database: Database, scope: str, work: Callable[[UUID, PositionKey], Awaitable[object]]
) -> bool:
    """Returns whether any was done. `work` must be safe to repeat, since nothing is leased."""
    # By both clocks, so that one wrong one releases no hold early.
    now = func.least(func.now(), datetime.now(UTC))
    due = await database.run(
        select(requests.c.wallet_id, requests.c.external_id)
        .where(requests.c.due_at <= now, requests.c.scope == scope)
        .order_by(requests.c.due_at)
        .limit(AT_ONCE)
    )
    jobs = (work(wallet_id, PositionKey(scope, name)) for wallet_id, name in due)
    outcomes = await asyncio.gather(*jobs, return_exceptions=True)
    if failures := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        log.warning("work_postponed", scope=scope, count=len(failures), error=repr(failures[0]))
    return len(failures) < len(due)
