"""Reports for auditors."""

import datetime
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy import func, select

from app.books.reports.liability import Liability, liability_of
from app.ledger.calls import AsAuditor
from app.ledger.days.tables import closed_days
from app.ledger.days.totals import Total, last_closed, stored_totals, totals_until, totals_within
from app.ledger.wallet import Kind
from app.platform.fields import Centavos, Day, EmployerId, Instant
from app.platform.http.openapi import ARCHIVED, CSV
from app.platform.http.responses import attachment
from app.platform.problems import archived
from app.platform.sheets.export import as_csv

TICK = datetime.timedelta(microseconds=1)

router = APIRouter(prefix="/v1/reports", tags=["Reports"])


class Sides(BaseModel):
    account: str = Field(examples=["merchant:merchant-17:payable"])
    debits: Centavos = Field(examples=[0])
    credits: Centavos


class AccountTotals(Sides):
    balance: Centavos = Field(description="Credits less debits.")


class TypeTotals(Sides):
    type: str = Field(examples=["purchase"])


class TrialBalance(BaseModel):
    debits: Centavos
    credits: Centavos
    accounts: list[AccountTotals]


class DailyReport(BaseModel):
    date: Day
    closed: bool = Field(description="Until it is, the totals may change.")
    digest: str | None = Field(
        description="Of a closed day. Keep it, for `bolso verify --digest`.", examples=["5d1c" * 16]
    )
    debits: Centavos
    credits: Centavos
    totals: list[TypeTotals]


@router.get("/trial-balance", response_model=TrialBalance, responses=ARCHIVED)
async def get_trial_balance(call: AsAuditor, at: Instant | None = None) -> Response:
    """For auditors. Sums every leg, up to `at` if given. Debits equal credits, under load too."""
    database = call.services.database
    end = at + TICK if at and at.year < datetime.MAXYEAR else None
    closed = await last_closed(database, end)
    parts = totals_until(closed, end).c
    debits, credits_ = func.sum(parts.debits), func.sum(parts.credits)
    query = select(parts.account, debits, credits_).group_by(parts.account)
    rows = await call.report(query.having(debits + credits_ > 0).order_by(parts.account))
    # An archived day has only its totals, so an instant inside it can't be answered.
    archived_before = await database.archived_before()
    if archived_before and end and end < archived_before and not (closed and closed.ends_at == end):
        raise archived()
    accounts = [
        {"account": account, "debits": int(d), "credits": int(c), "balance": int(c - d)}
        for account, d, c in rows
    ]
    return _summed({}, "accounts", accounts)


@router.get("/daily", response_model=DailyReport, responses={200: CSV})
async def get_daily_report(
    call: AsAuditor,
    request: Request,
    date: Day,
    form: Annotated[
        Literal["json", "csv"] | None, Query(alias="format", description="Or send `Accept`.")
    ] = None,
) -> Response:
    """For auditors. A business day's totals by account and type, as JSON or CSV."""
    calendar = call.services.database.calendar
    closed = await call.read(select(closed_days.c.digest).where(closed_days.c.day == date))
    query = (
        stored_totals(date) if closed else totals_within(calendar.start(date), calendar.end(date))
    )
    totals = sorted(map(Total.of, await call.report(query)))
    if form == "csv" or (not form and "text/csv" in request.headers.get("accept", "")):
        header = ("account", "type", "debits_centavos", "credits_centavos")
        return attachment(f"daily-{date}{'' if closed else '-open'}.csv", as_csv([header, *totals]))
    head = {"date": date, "closed": bool(closed), "digest": closed[0].digest if closed else None}
    return _summed(head, "totals", [total._asdict() for total in totals])


@router.get("/liability/{employer_id}")
async def get_liability(employer_id: EmployerId, call: AsAuditor) -> Liability:
    """For auditors. An employer may not read it, since its changes show what employees spend."""
    await call.read_wallet(employer_id, Kind.EMPLOYER)
    return await liability_of(call, employer_id)


def _summed(head: dict[str, object], name: str, rows: list[dict[str, Any]]) -> Response:
    """Encodes a report without Pydantic, which would delay purchases: each merchant has a row."""
    sums = {side: sum(row[side] for row in rows) for side in ("debits", "credits")}
    return Response(msgspec.json.encode(head | sums | {name: rows}), media_type="application/json")
