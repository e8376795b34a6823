"""Checks settlements against their payouts, their runs and the purchases that they paid for."""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial
from typing import Any
from uuid import UUID

import msgspec
from sqlalchemy import func, literal_column, select, text

from app.books.repair.discrepancies import Discrepancy, submitting
from app.books.repair.rules import RECOVERY, REPAIR, NoteLoss, SettleAgain
from app.ledger import accounts
from app.ledger.commands import PositionKey, Request, fingerprint
from app.ledger.database import Database
from app.ledger.days.totals import LONG_SECONDS, last_closed, totals_until
from app.ledger.services import Services
from app.ledger.wallet import BOOKS_WALLET
from app.merchants.settlement.ids import MERCHANT, SETTLEMENT
from app.merchants.settlement.queries import RUNS, as_run, earnings
from app.merchants.settlement.rules import (
    PAID,
    RUN,
    Paid,
    RequestSettlement,
    SettlementRun,
)
from app.merchants.settlement.service import STORE_PAYOUTS
from app.merchants.settlement.tables import payouts
from app.platform.money import reais

# Only this many of the latest cut-offs are checked. Each costs a scan of its day, and a loss
# reaches only recent ones.
CUT_OFFS = 3

_OF_MERCHANTS = text(f"""
    SELECT wallet_id, scope, external_id, position::text
    FROM requests JOIN wallets USING (wallet_id)
    WHERE kind = 'merchant' AND scope IN ('{PAID.scope}', '{RECOVERY}')
""")
_ANSWERS = text("SELECT body FROM requests WHERE wallet_id = :merchant AND scope = 'settlement'")

Payout = dict[str, Any]


async def check_settlements(database: Database) -> AsyncIterator[Discrepancy]:
    runs: defaultdict[UUID, list[SettlementRun]] = defaultdict(list)
    for run in map(as_run, await database.run(RUNS)):
        runs[run.id].append(run)
    listed, booked = await _paid_by(database, "merchant_id"), await _booked(database)
    merchants, agreed = listed.keys() | booked.keys(), True
    for merchant_id in sorted(m for m in merchants if listed[m] != booked[m]):
        async for found in _check_payouts(database, merchant_id, runs):
            agreed = False
            yield found
    # The other checks rely on payouts and positions, so those must be fixed first.
    if agreed:
        async for found in _check_runs(database, runs):
            yield found
        async for found in _check_earnings(database, {MERCHANT.derive(m): m for m in merchants}):
            yield found


async def _paid_by(database: Database, column: str) -> Counter[Any]:
    query = select(payouts.c[column], func.sum(payouts.c.gross)).group_by(payouts.c[column])
    return Counter({key: int(gross) for key, gross in await database.run(query, LONG_SECONDS)})


async def _booked(database: Database) -> Counter[str]:
    parts = totals_until(await last_closed(database), None).c
    query = (
        select(parts.account, func.sum(parts.debits))
        .where(parts.account.startswith("merchant:"), parts.type == "settlement")
        .group_by(parts.account)
    )
    rows = await database.run(query, LONG_SECONDS)
    return Counter({accounts.merchant_of(account): int(gross) for account, gross in rows})


async def _check_payouts(
    database: Database, merchant_id: str, runs: dict[UUID, list[SettlementRun]]
) -> AsyncIterator[Discrepancy]:
    wallet_id = MERCHANT.derive(merchant_id)
    query = select(func.to_json(literal_column("payouts"))).where(
        payouts.c.merchant_id == merchant_id
    )
    listed = {p["settlement_id"]: p for (p,) in await database.run(query.order_by("sequence"))}
    answers = await database.run(_ANSWERS.bindparams(merchant=wallet_id))
    booked = {p["settlement_id"]: p for p in (msgspec.json.decode(body) for (body,) in answers)}
    for name, payout in (listed | booked).items():
        own = runs.get(UUID(name), [])
        settlement = SETTLEMENT.format(UUID(name))
        what = f"{settlement} pays {reais(payout['gross'])} to {merchant_id!r}"
        if name not in booked:
            again = SettleAgain(
                wallet_id=wallet_id,
                origin=REPAIR,
                request=Request("settlement", settlement, fingerprint({})),
                payout=payout,
                until=own[0].until if own else datetime.fromisoformat(payout["created_at"]),
            )
            finding = f"{what}, whose wallet lacks it. Settlements skip this merchant."
            yield Discrepancy("settlement_lost", wallet_id, finding, "Books it.", submitting(again))
        elif name not in listed and not any(run.status == "pending" for run in own):
            finding, remedy = f"{what}, and its payout file lacks that.", "Lists it again."
            yield Discrepancy("payout_lost", wallet_id, finding, remedy, partial(_list, payout))
        elif name in listed and listed[name]["gross"] != payout["gross"]:
            finding = f"{what}, and its payout file says {reais(listed[name]['gross'])}."
            remedy = "None: an earlier release settled it again. Ask the bank what it paid."
            yield Discrepancy("payout_differs", wallet_id, finding, remedy, None)


async def _list(payout: Payout, services: Services) -> None:
    rows = msgspec.json.encode([payout]).decode()
    await services.database.run(STORE_PAYOUTS.bindparams(payouts=rows))


async def _check_runs(
    database: Database, runs: dict[UUID, list[SettlementRun]]
) -> AsyncIterator[Discrepancy]:
    listed = await _paid_by(database, "settlement_id")
    for run_id in listed.keys() | runs.keys():
        own, name = runs.get(run_id, []), SETTLEMENT.format(run_id)
        if any(run.status == "pending" or run.gross == listed[run_id] for run in own):
            continue
        told = f"was completed with {reais(own[0].gross)}" if own else "is unknown"
        yield Discrepancy(
            "run_lost",
            BOOKS_WALLET,
            f"{name} {told}, and its payouts come to {reais(listed[run_id])}.",
            "Has the worker run it again under that id. Give the bank only what it has not paid.",
            partial(_run_again, run_id, own),
        )


async def _run_again(run_id: UUID, own: list[SettlementRun], services: Services) -> None:
    until = own[0].until if own else await _cut_off(services.database, run_id)
    name = f"recovered-{len(own)}-{run_id}"
    await services.ledger.submit(
        RequestSettlement(
            wallet_id=BOOKS_WALLET,
            origin=REPAIR,
            request=Request(RUN, name, fingerprint({})),
            position_key=PositionKey(RUN, name),
            run=SettlementRun(run_id, name, until),
            archived_before=await services.database.archived_before(),
        )
    )


async def _cut_off(database: Database, run_id: UUID) -> datetime:
    """Recovers a lost run's cut-off from the event of any merchant that it paid."""
    one = select(payouts.c.merchant_id).where(payouts.c.settlement_id == run_id).limit(1)
    [(merchant_id,)] = await database.run(one)
    query = text("""
        SELECT (details -> 'position' ->> 'until')::timestamptz FROM ledger_events
        WHERE wallet_id = :merchant AND type = 'settlement' AND external_id = :run
    """).bindparams(merchant=MERCHANT.derive(merchant_id), run=SETTLEMENT.format(run_id))
    until: datetime = (await database.run(query))[0][0]
    return until


async def _check_earnings(database: Database, names: dict[UUID, str]) -> AsyncIterator[Discrepancy]:
    paid_until: defaultdict[datetime, dict[UUID, int]] = defaultdict(dict)
    noted = set()
    for wallet_id, scope, name, position in await database.run(_OF_MERCHANTS, LONG_SECONDS):
        if scope == RECOVERY:
            noted.add((wallet_id, name))
        elif wallet_id in names:
            paid = msgspec.json.decode(position, type=Paid)
            paid_until[paid.until][wallet_id] = paid.gross
    archived_before = await database.archived_before()
    for until in sorted(at for at in paid_until if not archived_before or at >= archived_before)[
        -CUT_OFFS:
    ]:
        earned = await earnings(database, until)
        for wallet_id, gross in paid_until[until].items():
            excess, key = gross - earned.get(names[wallet_id], 0), f"{until.timestamp()}"
            if excess > 0 and (wallet_id, key) not in noted:
                note = NoteLoss(
                    wallet_id=wallet_id,
                    origin=REPAIR,
                    request=Request(RECOVERY, key, fingerprint({})),
                    reason="purchases_lost",
                    amount=excess,
                )
                yield Discrepancy(
                    "purchases_lost",
                    wallet_id,
                    f"{names[wallet_id]!r} was paid {reais(excess)} for purchases that are gone.",
                    "Notes it. Unless the processor sends them again, the next payout is that "
                    "much less.",
                    submitting(note),
                )
