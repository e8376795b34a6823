from datetime import date, datetime
from typing import Any

import msgspec
from sqlalchemy import DateTime, cast, func, select

from app.ledger import accounts
from app.ledger.database import Database
from app.ledger.days.tables import day_totals
from app.ledger.days.totals import LONG_SECONDS, Query, last_closed, legs_within, totals_until
from app.ledger.tables import AnyRow, requests
from app.ledger.wallet import BOOKS_WALLET
from app.merchants.settlement.ids import MERCHANT
from app.merchants.settlement.rules import RUN, SettlementRun
from app.merchants.settlement.schemas import Payout
from app.merchants.settlement.tables import payouts
from app.platform.ids import transaction_id

RUNS: Query = select(requests.c.position, requests.c.sequence).where(
    requests.c.wallet_id == BOOKS_WALLET, requests.c.scope == RUN
)
_until = cast(requests.c.position["until"].astext, DateTime(timezone=True))
LAST_CUT_OFF = RUNS.with_only_columns(func.max(_until))


def as_run(row: AnyRow) -> SettlementRun:
    return msgspec.convert(row.position, SettlementRun)


def as_payout(row: AnyRow) -> Payout:
    settled = transaction_id(MERCHANT.derive(row.merchant_id), row.sequence)
    return Payout.model_validate(row._asdict() | {"transaction_id": settled})


async def last_listed(database: Database) -> dict[str, int]:
    """Returns the sequence of each merchant's latest payout."""
    query = select(payouts.c.merchant_id, func.max(payouts.c.sequence))
    rows = await database.run(query.group_by(payouts.c.merchant_id), LONG_SECONDS)
    return {row[0]: row[1] for row in rows}


async def earnings(database: Database, until: datetime) -> dict[str, int]:
    """Returns each merchant's positive earnings up to `until`, before fees and payouts."""
    parts = totals_until(await last_closed(database, until), until).c
    earned = func.sum(parts.credits - parts.debits)
    query = (
        select(parts.account, earned)
        .where(parts.account.startswith("merchant:"), parts.type != "settlement")
        .group_by(parts.account)
        .having(earned > 0)
    )
    rows = await database.run(query, LONG_SECONDS)
    return {accounts.merchant_of(account): int(amount) for account, amount in rows}


async def oldest_unpaid(database: Database, until: datetime) -> dict[str, date]:
    """Returns each account's first day with a credit after the last completed settlement."""
    calendar, days = database.calendar, day_totals.c
    [(since,)] = await database.run(
        LAST_CUT_OFF.where(requests.c.due_at.is_(None), _until <= until)
    )
    closed = await last_closed(database, until)
    start = max(filter(None, (since, closed.ends_at if closed else None)), default=None)
    oldest: dict[str, Any] = {}
    if start != until:
        legs = legs_within(start, until, None).c
        recent = select(legs.account, func.min(legs.created_at)).where(legs.amount < 0)
        rows = await database.run(recent.group_by(legs.account), LONG_SECONDS)
        oldest = {account: calendar.day_of(at) for account, at in rows}
    if closed:
        first = calendar.day_of(since) if since else date.min
        earlier = select(days.account, func.min(days.day)).group_by(days.account)
        earlier = earlier.where(days.credits > 0, days.day.between(first, closed.day))
        oldest.update((account, day) for account, day in await database.run(earlier, LONG_SECONDS))
    return oldest
