"""Checks orders against their credits, and reversed credits against their returns.

The sums of each order's account show which few orders must be read item by item.
"""

from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from uuid import UUID

import msgspec
from more_itertools import chunked
from sqlalchemy import ARRAY, Text, cast, func, select, text, update

from app.books.corrections.rules import TakeBackFunding
from app.books.repair.discrepancies import Discrepancy, Fix, submitting
from app.books.repair.rules import RECOVERY, REPAIR, PayForLostOrder, ReverseAgain
from app.cards.purchases.rows import UNDONE
from app.employers.funding.crediting import credit_due_pages
from app.employers.funding.ids import IN_TRANSIT, ORDER, in_transit, order_of
from app.employers.funding.queries import SAME_ORDER, orders, pages
from app.employers.funding.rules import LOST_ORDER_SCOPE, LostOrderPayment
from app.employers.funding.tables import funding_orders, funding_pages
from app.ledger import accounts
from app.ledger.commands import PositionKey, Request, fingerprint
from app.ledger.database import Database
from app.ledger.days.totals import LONG_SECONDS, last_closed, totals_until
from app.ledger.events import PastEvent
from app.ledger.services import Services
from app.ledger.tables import AnyRow, events, requests
from app.platform.ids import parse_transaction_id, transaction_id
from app.platform.money import reais

ORDERS_AT_ONCE = 50

_PAYABLE_ADVANCES = text(f"""
    SELECT wallet_id, external_id,
        (position ->> 'charged')::bigint, (position ->> 'advanced')::bigint
    FROM requests JOIN wallets USING (wallet_id)
    WHERE kind = 'employer' AND balances -> '{accounts.PREFUNDED}' IS NOT NULL
        AND scope = '{LOST_ORDER_SCOPE}' AND position ->> 'advanced' <> '0'
""")


async def check_funding(database: Database) -> AsyncIterator[Discrepancy]:
    sums = await _sums(database)
    unfinished = select(pages.order_id, func.sum(pages.total)).where(pages.credited_at.is_(None))
    rows = await database.run(unfinished.group_by(pages.order_id), LONG_SECONDS)
    waiting = Counter({order_id: int(total) for order_id, total in rows})
    suspect = [
        order_id
        for order_id, moved in sums.items()
        if moved["funding_order"] + moved["funding"] + moved[RECOVERY] != waiting[order_id]
        or moved["reversal"] + moved["funding_returned"]
    ]
    for some in chunked(suspect, ORDERS_AT_ONCE):
        async for found in _check_orders(database, some, sums):
            yield found
    if any(moved[RECOVERY] for moved in sums.values()):
        for employer, order, charged, advanced in await database.run(
            _PAYABLE_ADVANCES, LONG_SECONDS
        ):
            order_id = UUID(order)
            if order_id not in suspect:
                yield Discrepancy(
                    "advance_unpaid",
                    employer,
                    f"{reais(advanced)} was advanced for the lost {ORDER.format(order_id)}.",
                    "Charges it to the employer, who now has prefunded money.",
                    _pay_for_lost_order(employer, order_id, charged + advanced),
                    harmless=True,
                )


async def _sums(database: Database) -> dict[UUID, Counter[str]]:
    """Returns credits less debits of each order's account, by the type of event."""
    parts = totals_until(await last_closed(database), None).c
    query = (
        select(parts.account, parts.type, func.sum(parts.credits - parts.debits))
        .where(parts.account.startswith(IN_TRANSIT))
        .group_by(parts.account, parts.type)
    )
    sums: defaultdict[UUID, Counter[str]] = defaultdict(Counter)
    for account, kind, amount in await database.run(query, LONG_SECONDS):
        if order_id := order_of(account):
            sums[order_id][kind] = int(amount)
    return sums


async def _check_orders(
    database: Database, order_ids: list[UUID], sums: dict[UUID, Counter[str]]
) -> AsyncIterator[Discrepancy]:
    # Pages are read before events, so a page that is marked as credited has all its credits in
    # them.
    found_pages = await database.run(
        select(funding_pages, orders.created_at)
        .join_from(funding_pages, funding_orders, SAME_ORDER)
        .where(pages.order_id.in_(order_ids)),
        LONG_SECONDS,
    )
    by_account = {in_transit(order_id): order_id for order_id in order_ids}
    query = select(
        events.wallet_id,
        events.employer_id,
        *(events[name] for name in PastEvent.__struct_fields__),
    ).where(events.leg_accounts.overlap(cast(list(by_account), ARRAY(Text))))
    history: defaultdict[UUID, list[AnyRow]] = defaultdict(list)
    for event in await database.run(query.order_by(events.sequence), LONG_SECONDS):
        [account] = by_account.keys() & event.leg_accounts
        history[by_account[account]].append(event)
    due = select(requests.c.wallet_id, requests.c.external_id).where(
        requests.c.due_at.is_not(None), requests.c.scope == UNDONE
    )
    returning = {transaction_id(w, int(n)) for w, n in await database.run(due, LONG_SECONDS)}
    for order_id in order_ids:
        own, moved = history[order_id], sums[order_id]
        # If the events add up to less, some credits are archived, and would look lost.
        if sum(event.amount for event in own if event.type == "funding") >= -moved["funding"]:
            own_pages = [page for page in found_pages if page.order_id == order_id]
            # An order that is placed again reserves only what its LostOrderPayment had not paid.
            taken_over = sum(page.total for page in own_pages) - moved["funding_order"]
            for found in _check_credits(order_id, own_pages, own, moved[RECOVERY] - taken_over):
                yield found
        for found in _check_returns(order_id, own, returning):
            yield found


def _check_credits(
    order_id: UUID, own_pages: Sequence[AnyRow], history: list[AnyRow], paid_for: int
) -> Iterator[Discrepancy]:
    order = ORDER.format(order_id)
    credits_ = [event for event in history if event.type == "funding"]
    unmatched = {(credit.wallet_id, credit.external_id, credit.amount) for credit in credits_}
    for page in own_pages:
        lines = enumerate(zip(page.wallet_ids, page.amounts, strict=True), page.first_item)
        items = {(wallet_id, f"{order}:{item}", amount) for item, (wallet_id, amount) in lines}
        if page.credited_at and (lost := items - unmatched):
            yield Discrepancy(
                "credits_lost",
                page.wallet_id,
                f"{order} has {len(lost):,} credits from item {page.first_item} on that are marked "
                "as paid, but that no employee has. "
                f"They come to {reais(sum(amount for *_, amount in lost))}.",
                "Credits them again.",
                partial(_credit_again, page),
            )
        unmatched -= items
    if credits_ and (orphaned := sum(amount for *_, amount in unmatched)) != paid_for:
        employer = credits_[0].employer_id
        if orphaned > paid_for:
            kind = "order_lost"
            finding = f"Employees have {reais(orphaned)} from {order}, but that order is lost."
            remedy = "Charges the employer for them. It should place the same order again."
        else:
            kind = "order_placed_again"
            finding = f"{order} was placed again, so {reais(paid_for - orphaned)} is charged twice."
            remedy = "Returns that to the employer."
        yield Discrepancy(
            kind, employer, finding, remedy, _pay_for_lost_order(employer, order_id, orphaned)
        )


def _pay_for_lost_order(employer: UUID, order_id: UUID, amount: int) -> Fix:
    return submitting(
        PayForLostOrder(
            wallet_id=employer,
            employer_id=employer,
            origin=REPAIR,
            position_key=LostOrderPayment.key(order_id),
            order_id=order_id,
            amount=amount,
        )
    )


async def _credit_again(page: AnyRow, services: Services) -> None:
    """Credits the whole page again. Credits that survived are repeats, and change nothing."""
    key = [pages[name] == getattr(page, name) for name in ("wallet_id", "order_id", "first_item")]
    await services.database.run(
        update(funding_pages)
        .where(*key)
        .values(credited_at=None, credited_so_far=0, due_at=page.created_at)
    )
    await credit_due_pages(services)


def _check_returns(
    order_id: UUID, history: list[AnyRow], returning: set[str]
) -> Iterator[Discrepancy]:
    """Matches by wallet and amount, since a lost credit is booked again under another sequence."""
    returns = [event for event in history if event.type == "funding_returned"]
    reversed_ = {event.details["reverses"] for event in history if event.type == "reversal"}
    taken_back = {event.external_id for event in returns}
    unclaimed = Counter(
        (source[0], event.amount)
        for event in returns
        if (source := parse_transaction_id(event.external_id.partition(":")[0]))
    )
    credits_ = {transaction_id(e.wallet_id, e.sequence): e for e in history if e.type == "funding"}
    for name in sorted(credits_, key=lambda name: (name not in reversed_, name not in taken_back)):
        credit = credits_[name]
        is_returned = unclaimed[credit.wallet_id, credit.amount] > 0
        unclaimed[credit.wallet_id, credit.amount] -= 1
        if is_returned and name not in reversed_:
            original = msgspec.convert(credit._asdict(), PastEvent)
            again = ReverseAgain(
                wallet_id=credit.wallet_id,
                origin=REPAIR,
                position_key=PositionKey(UNDONE, str(credit.sequence)),
                credit=original,
            )
            yield Discrepancy(
                "reversal_lost",
                credit.wallet_id,
                f"The employer got back the {reais(credit.amount)} of {name}, "
                "but that credit is not reversed.",
                "Reverses it again. What the pocket lacks becomes its debt.",
                submitting(again),
            )
        elif not is_returned and name in reversed_ and name not in returning:
            # An earlier credit under the same sequence may have used up the usual key.
            key = f"{name}:again" if name in taken_back else name
            take_back = TakeBackFunding(
                wallet_id=credit.employer_id,
                origin=REPAIR,
                request=Request("return", key, fingerprint({})),
                account=in_transit(order_id),
                amount=credit.amount,
            )
            yield Discrepancy(
                "return_lost",
                credit.employer_id,
                f"{name} is reversed, and its {reais(credit.amount)} never came back.",
                "Returns it to the employer.",
                submitting(take_back),
            )
