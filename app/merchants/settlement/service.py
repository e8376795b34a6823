"""Starts settlements and carries them out. Any step can be repeated, by several workers at once."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

import msgspec
from more_itertools import chunked
from sqlalchemy import func, select, text

from app.ledger import accounts
from app.ledger.commands import WORKER, Origin, PositionKey, Request, fingerprint
from app.ledger.days.cutoff import seal_history
from app.ledger.days.tables import closed_days
from app.ledger.days.totals import LONG_SECONDS, last_closed
from app.ledger.due import postponed
from app.ledger.pacing import submit_paced
from app.ledger.services import Services
from app.ledger.stamps import CLOCK_BOUND
from app.ledger.tables import requests
from app.ledger.wallet import BOOKS_WALLET
from app.merchants.settlement import queries
from app.merchants.settlement.ids import MERCHANT, SETTLEMENT
from app.merchants.settlement.rules import (
    RUN,
    FinishSettlement,
    RequestSettlement,
    Settle,
    SettlementRun,
)
from app.merchants.settlement.schemas import NewSettlement
from app.merchants.settlement.tables import payouts
from app.platform.answers import Answer
from sharding.batching import UnavailableError

AT_ONCE = 200
_WAITING = "A settlement waits for a database node that does not answer."

STORE_PAYOUTS = text("""
    INSERT INTO payouts
    SELECT * FROM json_populate_recordset(NULL::payouts, CAST(:payouts AS json))
    ON CONFLICT DO NOTHING
""")


async def request_settlement(services: Services, origin: Origin, wanted: NewSettlement) -> Answer:
    name = wanted.external_id
    return await services.ledger.submit(
        RequestSettlement(
            wallet_id=BOOKS_WALLET,
            origin=origin,
            request=Request(RUN, name, fingerprint(wanted)),
            position_key=PositionKey(RUN, name),
            run=SettlementRun(SETTLEMENT.derive(name), name, wanted.until),
            archived_before=await services.database.archived_before(BOOKS_WALLET),
        )
    )


async def settle_if_overdue(services: Services) -> bool:
    """Requests a settlement of the closed days, so merchants are paid even if nobody asks."""
    database, days = services.database, closed_days.c
    after_days = (await services.ledger.recent_program(BOOKS_WALLET)).fees.settle_after_days
    [(first, last)] = await database.run(select(func.min(days.day), func.max(days.day)))
    if not (after_days and last):
        return False
    [(since,)] = await database.run(queries.LAST_CUT_OFF)
    since = max(database.calendar.day_of(since), first) if since else first
    if last - since >= timedelta(days=after_days - 1):
        until = database.calendar.end(last)
        wanted = NewSettlement.model_construct(external_id=f"automatic-{last}", until=until)
        await request_settlement(services, WORKER, wanted)
    return False


async def settle_due(services: Services) -> bool:
    """The worker's job: finishes the pending settlement with the earliest cut-off.

    While a node is silent, it pays what it can of each one, and raises if none could be finished.
    """
    database = services.database
    due = queries.RUNS.where(
        requests.c.due_at < func.least(func.now() - CLOCK_BOUND, datetime.now(UTC))
    )
    rows = await database.run(due.order_by(requests.c.due_at))
    for run in map(queries.as_run, rows):
        try:
            await _pay_merchants(services, run)
        except UnavailableError:
            if not database.has_silent_node:
                raise
        else:
            await _finish(services, run)
            return True
    if rows:
        raise UnavailableError(_WAITING)
    return False


async def _make_earnings_final(services: Services, until: datetime) -> None:
    """A closed day's totals are final. For any other cut-off, every node must answer, since a
    refund on a silent node could lower any merchant's earnings."""
    database = services.database
    if (closed := await last_closed(database, until)) and closed.ends_at == until:
        # A failover must not keep the payouts and lose their settlement.
        await database.await_standby(BOOKS_WALLET)
    elif database.has_silent_node:
        raise UnavailableError(_WAITING)
    else:
        await seal_history(services, until)


async def _pay_merchants(services: Services, run: SettlementRun) -> None:
    """If some merchants can't be paid, it pays the others before it raises."""
    database = services.database
    if postponed(services.router).must_wait(run.external_id):
        raise UnavailableError(_WAITING)
    await _make_earnings_final(services, run.until)
    once = Request("settlement", SETTLEMENT.format(run.id), fingerprint({}))
    oldest = await queries.oldest_unpaid(database, run.until)
    listed = await queries.last_listed(database)
    last_day = database.calendar.day_of(run.until)
    commands = (
        Settle(
            wallet_id=MERCHANT.derive(merchant_id),
            origin=WORKER,
            request=once,
            run=run,
            merchant_id=merchant_id,
            earned=earned,
            oldest_purchase=oldest.get(accounts.payable(merchant_id), last_day),
            last_listed=listed.get(merchant_id, 0),
        )
        for merchant_id, earned in (await queries.earnings(database, run.until)).items()
    )
    failures: dict[UUID, BaseException] = {}
    for some in chunked(commands, AT_ONCE):
        made = []
        for command, outcome in zip(some, await submit_paced(services, some), strict=True):
            if isinstance(outcome, BaseException):
                failures[command.wallet_id] = outcome
            elif outcome.body:
                made.append(outcome.body)
        await database.run(STORE_PAYOUTS.bindparams(payouts=f"[{','.join(made)}]"))
    if failures:
        postponed(services.router).note(run.external_id, failures)
        raise next(iter(failures.values()))


async def _finish(services: Services, run: SettlementRun) -> None:
    # The request's id comes from the external id, because a run that `bolso repair` starts reuses
    # the `id` of the lost run.
    once = Request(
        "settlement", SETTLEMENT.format(SETTLEMENT.derive(run.external_id)), fingerprint({})
    )
    paid = payouts.c
    sums = select(func.count(), *map(func.sum, (paid.gross, paid.fee, paid.net)))
    [row] = await services.database.run(sums.where(paid.settlement_id == run.id), LONG_SECONDS)
    merchants, gross, fee, net = (int(value or 0) for value in row)
    completed = msgspec.structs.replace(
        run, status="completed", merchants=merchants, gross=gross, fee=fee, net=net
    )
    await services.ledger.submit(
        FinishSettlement(
            wallet_id=BOOKS_WALLET,
            origin=WORKER,
            request=once,
            position_key=PositionKey(RUN, run.external_id),
            run=completed,
        )
    )
