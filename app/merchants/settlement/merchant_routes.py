"""A merchant's balance, payouts and statement. Its money is a sum over all wallets that paid it."""

from datetime import date, datetime
from typing import Annotated, Any
from uuid import UUID

from fastapi import APIRouter, Query
from sqlalchemy import func, select, tuple_

from app.ledger import accounts
from app.ledger.calls import AsAuditor, Call
from app.ledger.days.tables import day_totals
from app.ledger.days.totals import last_closed, within
from app.ledger.tables import AnyRow, events
from app.merchants.settlement.payables import payable_of
from app.merchants.settlement.queries import as_payout
from app.merchants.settlement.schemas import MerchantBalance, MerchantLine, Payout
from app.merchants.settlement.tables import payouts
from app.platform.fields import History, Instant, MerchantId, Page
from app.platform.http.openapi import ARCHIVED
from app.platform.http.paging import Paging, SequenceKey, encode_cursor
from app.platform.ids import transaction_id
from app.platform.problems import archived

# Events have no index by merchant, since it would slow every purchase. So a page scans whole days:
# up to this many of those on which the merchant had events.
DAYS_PER_PAGE = 7

_LineKey: Any = tuple[Instant, UUID, SequenceKey]
_Period = tuple[datetime | None, datetime | None]

router = APIRouter(prefix="/v1/merchants/{merchant_id:path}", tags=["Settlement"])


@router.get("/balance")
async def get_merchant_balance(merchant_id: MerchantId, call: AsAuditor) -> MerchantBalance:
    """For auditors. A merchant that nobody has paid has 0."""
    payable = await payable_of(call.services.database, accounts.payable(merchant_id))
    [(rest,)] = await call.report(payable.rest)
    return MerchantBalance(payable=payable.summed + (rest or 0))


@router.get("/settlements")
async def list_merchant_settlements(
    merchant_id: MerchantId, call: AsAuditor, paging: Paging
) -> Page[Payout]:
    """For auditors. Newest first."""
    paid = payouts.c
    query = select(payouts).where(paid.merchant_id == merchant_id).order_by(paid.sequence.desc())
    if last := paging.after(SequenceKey):
        query = query.where(paid.sequence < last)
    rows = await call.read(query.limit(paging.limit + 1))
    return paging.page(rows, as_payout, lambda row: row.sequence)


@router.get("/statement", responses=ARCHIVED)
async def get_merchant_statement(
    merchant_id: MerchantId,
    call: AsAuditor,
    paging: Paging,
    start: Annotated[Instant | None, Query(alias="from", description="Inclusive.")] = None,
    end: Annotated[Instant | None, Query(alias="to", description="Exclusive.")] = None,
) -> History[MerchantLine]:
    """For auditors. Newest first. A short page may still have a `next_cursor`."""
    account, key = accounts.payable(merchant_id), (events.created_at, events.wallet_id)
    leg = events.leg_amounts[func.array_position(events.leg_accounts, account)].label("leg")
    query = (
        select(*key, events.sequence, events.type, leg)
        .add_columns(events.external_id, events.original_external_id)
        .where(events.leg_accounts.contains([account]), within(start, end))
        .order_by(*(column.desc() for column in (*key, events.sequence)))
    )
    if last := paging.after(_LineKey):
        query = query.where(tuple_(*key, events.sequence) < last)
    periods = await _periods(call, account, start, end, last[0] if last else None)
    rows: list[AnyRow] = []
    for period in periods[:DAYS_PER_PAGE]:
        if len(rows) <= paging.limit:
            rows += await call.report(query.where(within(*period)).limit(paging.limit + 1))
    page = paging.page(rows, _as_line, lambda row: (row.created_at, row.wallet_id, row.sequence))
    cursor, archived_before = page.next_cursor, await call.services.database.archived_before()
    reached = periods[: DAYS_PER_PAGE + 1]
    if (
        not cursor
        and archived_before
        and any(until and until <= archived_before for _, until in reached)
    ):
        if end and end <= archived_before:
            raise archived()
        return History(data=page.data, next_cursor=None, archived_before=archived_before)
    if not cursor and len(periods) > DAYS_PER_PAGE:
        cursor = encode_cursor((periods[DAYS_PER_PAGE][1], UUID(int=0), 1))
    return History(data=page.data, next_cursor=cursor)


async def _periods(
    call: Call, account: str, start: datetime | None, end: datetime | None, last: datetime | None
) -> list[_Period]:
    """Lists the periods that may have the account's events: open days first, then closed ones."""
    calendar, days = call.services.database.calendar, day_totals.c
    closed = await last_closed(call.services.database)
    if not closed:
        return [(None, None)]
    # These limit the caller's instants, which could be too extreme to convert to days.
    earliest, latest = calendar.start(date(2000, 1, 1)), closed.ends_at
    newest = min(filter(None, (end, last, latest)))
    query = select(days.day).where(
        days.account == account,
        days.day >= calendar.day_of(min(max(start or earliest, earliest), latest)),
        days.day <= min(closed.day, calendar.day_of(max(newest, earliest))),
    )
    rows = await call.read(query.distinct().order_by(days.day.desc()).limit(DAYS_PER_PAGE + 1))
    periods: list[_Period] = [(calendar.start(day), calendar.end(day)) for (day,) in rows]
    return [(latest, None), *periods] if newest == latest else periods


def _as_line(row: AnyRow) -> MerchantLine:
    named = {"transaction_id": transaction_id(row.wallet_id, row.sequence), "amount": -row.leg}
    return MerchantLine.model_validate(row._asdict() | named)
