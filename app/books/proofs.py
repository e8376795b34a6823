"""What must hold for a day before it closes. Each proof sets the legs against other records."""

from collections import Counter
from collections.abc import AsyncIterator
from datetime import datetime

from sqlalchemy import any_, func, select, text
from sqlalchemy.ext.asyncio import AsyncConnection

from app.books.cutoff import CLOCK_BOUND
from app.books.digest import DayFacts
from app.books.tables import closed_totals, payouts
from app.books.totals import Total
from app.ledger import accounts
from app.ledger.ids import ORDER

# A page is marked after its credits commit, by another node's clock.
_ORDERS = text("""
    SELECT order_id, orders.total,
        coalesce(sum(pages.total) FILTER (WHERE credited_at < :surely_before), 0) AS credited
    FROM funding_orders AS orders LEFT JOIN funding_pages AS pages USING (wallet_id, order_id)
    WHERE orders.created_at < :end
    GROUP BY wallet_id, order_id, orders.total
    HAVING order_id = ANY (CAST(:moved AS uuid[]))
        OR NOT bool_and(coalesce(credited_at < :long_done, false))
""")


async def find_faults(
    connection: AsyncConnection, facts: DayFacts, start: datetime, end: datetime
) -> list[str]:
    """`closed_totals` must already count the day."""
    faults = []
    if excess := sum(total.debits - total.credits for total in facts.totals):
        faults.append(f"Debits differ from credits by {excess} centavos.")
    faults += [fault async for fault in _check_orders(connection, facts, start, end)]
    return faults + [fault async for fault in _check_payouts(connection, facts, start, end)]


async def _check_orders(
    connection: AsyncConnection, facts: DayFacts, start: datetime, end: datetime
) -> AsyncIterator[str]:
    moved = {total.account for total in facts.totals if total.account.startswith("in_transit:")}
    margin = 2 * CLOCK_BOUND
    found = await connection.execute(
        _ORDERS,
        {
            "end": end,
            "surely_before": end - margin,
            "long_done": start - margin,
            "moved": [ORDER.parse(account.partition(":")[2]) for account in moved],
        },
    )
    orders = {accounts.in_transit(order.order_id): order for order in found}
    stored = select(closed_totals).where(closed_totals.c.account == any_(list(orders)))
    booked = Counter[tuple[str, str]]()
    for total in map(Total.of, await connection.execute(stored) if orders else ()):
        booked[total.account, total.type] = total.credits - total.debits
    for account in moved - orders.keys():
        yield f"{account} moved money, and there is no such order."
    for account, order in orders.items():
        reserved, paid = booked[account, "funding_order"], -booked[account, "funding"]
        returning = booked[account, "reversal"] + booked[account, "funding_returned"]
        if reserved != order.total or not order.credited <= paid <= reserved or returning < 0:
            yield (
                f"{account} holds {reserved - paid + returning} centavos, and its order of "
                f"{order.total} has credited {order.credited}."
            )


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
        unexplained.subtract(
            {accounts.payable(merchant_id): gross, accounts.FEES: -fee, accounts.BANK: -net}
        )
    for account, amount in unexplained.items():
        if amount:
            yield f"The settlements of {account} differ from the payouts by {amount} centavos."
