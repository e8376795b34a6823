"""What must hold before a day closes. Each proof compares the day's legs with other records."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime

from sqlalchemy import ARRAY, Text, any_, cast, func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from app.books.closing.digest import DayFacts
from app.books.history import LATEST
from app.books.repair.rules import RECOVERY, REPAIR
from app.employers.funding.ids import IN_TRANSIT, in_transit, order_of
from app.ledger.days.tables import closed_totals
from app.ledger.days.totals import Total, totals_within
from app.ledger.stamps import CLOCK_BOUND
from app.ledger.tables import AnyRow
from app.merchants.settlement.rules import payout_legs
from app.merchants.settlement.tables import payouts

# A page is marked as credited after its credits commit, and by another node's clock. So the bounds
# have a margin.
_ORDERS = text("""
    SELECT order_id, orders.total,
        coalesce(sum(pages.total) FILTER (WHERE credited_at < :surely_before), 0) AS credited
    FROM funding_orders AS orders LEFT JOIN funding_pages AS pages USING (wallet_id, order_id)
    WHERE orders.created_at < :end
    GROUP BY wallet_id, order_id, orders.total
    HAVING order_id = ANY (CAST(:moved AS uuid[]))
        OR NOT bool_and(coalesce(credited_at < :long_done, false))
""")

# A repair may come days after the loss, and the day of the loss must still close. So repaired
# accounts are exempt here, and `bolso verify` checks them.
_REPAIRED = text(f"""
    SELECT unnest(leg_accounts) FROM ledger_events
    WHERE created_at >= :start AND leg_accounts && CAST(:accounts AS text[])
        AND (actor, correlation_id) = ('{REPAIR.actor}', '{REPAIR.correlation_id}')
""")
_LOST_ORDER_ACCOUNTS = select(closed_totals.c.account).where(closed_totals.c.type == RECOVERY)
# A settlement that was lost and booked again has its event on another day than its payout.
_BOOKED_AGAIN = text("""
    SELECT leg_accounts, leg_amounts, created_at, (details ->> 'first_booked_at')::timestamptz
    FROM ledger_events
    WHERE created_at >= :start AND type = 'settlement' AND details -> 'first_booked_at' IS NOT NULL
""")


async def find_faults(
    connection: AsyncConnection, facts: DayFacts, start: datetime, end: datetime
) -> list[str]:
    """Returns what is wrong with the day. `closed_totals` must already include it."""
    faults = []
    if excess := sum(total.debits - total.credits for total in facts.totals):
        faults.append(f"Debits differ from credits by {excess} centavos.")
    faults += [fault async for fault in _check_orders(connection, facts, start, end)]
    return faults + [fault async for fault in _check_payouts(connection, facts, start, end)]


async def _check_orders(
    connection: AsyncConnection, facts: DayFacts, start: datetime, end: datetime
) -> AsyncIterator[str]:
    moved = {total.account for total in facts.totals if total.account.startswith(IN_TRANSIT)}
    margin = 2 * CLOCK_BOUND
    bounds = {"end": end, "surely_before": end - margin, "long_done": start - margin}
    orders = await _orders(connection, moved, bounds)
    faults = _order_faults(moved, orders, await _closed_totals(connection, orders))
    if faults:
        # A wrong clock can stamp an order and its credits days apart, in either order. So a fault
        # counts only if all of history shows it too.
        orders = await _orders(connection, faults, dict.fromkeys(bounds, LATEST))
        since = totals_within(end, None)
        later = await connection.execute(
            since.where(since.selected_columns.account.startswith(IN_TRANSIT))
        )
        whole = _order_faults(faults, orders, [*await _closed_totals(connection, faults), *later])
        faults = {account: fault for account, fault in faults.items() if account in whole}
    if faults:
        repaired = await connection.scalars(_REPAIRED, {"start": start, "accounts": list(faults)})
        for account in sorted(
            faults.keys() - {*repaired, *await connection.scalars(_LOST_ORDER_ACCOUNTS)}
        ):
            yield faults[account]


async def _orders(
    connection: AsyncConnection, moved: Iterable[str], bounds: dict[str, datetime]
) -> dict[str, AnyRow]:
    """Returns, by account, the orders that moved money or did not finish well before the day."""
    order_ids = [order_of(account) for account in moved]
    found = await connection.execute(_ORDERS, {**bounds, "moved": order_ids})
    return {in_transit(order.order_id): order for order in found}


async def _closed_totals(connection: AsyncConnection, names: Iterable[str]) -> Sequence[AnyRow]:
    wanted = closed_totals.c.account == any_(cast(list(names), ARRAY(Text)))
    return (await connection.execute(select(closed_totals).where(wanted))).all()


def _order_faults(
    moved: Iterable[str], orders: dict[str, AnyRow], totals: Iterable[AnyRow]
) -> dict[str, str]:
    booked = Counter[tuple[str, str]]()
    for total in map(Total.of, totals):
        booked[total.account, total.type] += total.credits - total.debits
    faults = {a: f"{a} moved money, and there is no such order." for a in moved if a not in orders}
    for account, order in orders.items():
        reserved, paid = booked[account, "funding_order"], -booked[account, "funding"]
        returning = booked[account, "reversal"] + booked[account, "funding_returned"]
        if reserved != order.total or not order.credited <= paid <= reserved or returning < 0:
            faults[account] = (
                f"{account} holds {reserved - paid + returning} centavos, and its order of "
                f"{order.total} has credited {order.credited}."
            )
    return faults


async def _check_payouts(
    connection: AsyncConnection, facts: DayFacts, start: datetime, end: datetime
) -> AsyncIterator[str]:
    paid = payouts.c
    unexplained = Counter(
        {t.account: t.debits - t.credits for t in facts.totals if t.type == "settlement"}
    )
    for merchant_id, gross, fee, net in await connection.execute(
        select(paid.merchant_id, *map(func.sum, (paid.gross, paid.fee, paid.net)))
        .where(paid.created_at >= start, paid.created_at < end)
        .group_by(paid.merchant_id)
    ):
        unexplained.subtract(payout_legs(merchant_id, gross, fee, net))
    if any(unexplained.values()):
        for names, legs, again, first in await connection.execute(_BOOKED_AGAIN, {"start": start}):
            sign = (start <= first < end) - (again < end)
            unexplained.update({name: sign * leg for name, leg in zip(names, legs, strict=True)})
    for account, amount in unexplained.items():
        if amount:
            yield f"The settlements of {account} differ from the payouts by {amount} centavos."
