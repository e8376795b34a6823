"""The books of the whole ledger."""

import asyncio

from fastapi import APIRouter
from pydantic import BaseModel, Field
from sqlalchemy import func, select

from app.fields import Centavos, Instant
from app.ledger.tables import ledger_entries
from app.problems import unavailable
from app.web.calls import AsAuditor

# A report reads all of history, so it may take long but must leave connections for other reads.
REPORT_SECONDS = 300
_reports = asyncio.Semaphore(3)

router = APIRouter(prefix="/v1/reports", tags=["Reports"])


class AccountTotals(BaseModel):
    account: str = Field(examples=["merchant:merchant-17:payable"])
    debits: Centavos = Field(examples=[0])
    credits: Centavos
    balance: Centavos = Field(description="Credits less debits.")


class TrialBalance(BaseModel):
    debits: Centavos
    credits: Centavos
    accounts: list[AccountTotals]


@router.get("/trial-balance")
async def get_trial_balance(call: AsAuditor, at: Instant | None = None) -> TrialBalance:
    """For auditors. Sums every leg, up to `at` if given. Debits equal credits, under load too."""
    entries = ledger_entries.c
    sides = [func.sum(entries.amount).filter(entries.side == side) for side in ("debit", "credit")]
    query = select(entries.account, *sides).group_by(entries.account).order_by(entries.account)
    if _reports.locked():
        raise unavailable("Too many reports are running.")
    async with _reports:
        rows = await call.read(
            query.where(entries.created_at <= at) if at else query, REPORT_SECONDS
        )
    totals = [(account, debits or 0, credits_ or 0) for account, debits, credits_ in rows]
    accounts = [AccountTotals(account=a, debits=d, credits=c, balance=c - d) for a, d, c in totals]
    return TrialBalance(
        debits=sum(account.debits for account in accounts),
        credits=sum(account.credits for account in accounts),
        accounts=accounts,
    )
