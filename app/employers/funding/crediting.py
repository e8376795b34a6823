"""The worker's job: credits the items of accepted orders, a page at a time.

Each credit's id is its order and item, so a page can be credited again safely. The lease on a page
only saves two workers from doing the same work. A page is on its employer's node, and stays
unfinished while one of its wallets is on a node that is down.
"""

from datetime import datetime, timedelta
from uuid import UUID

import msgspec
import structlog
from sqlalchemy import ColumnElement, and_, func, update

from app.employers.funding.ids import ORDER
from app.employers.funding.queries import SAME_ORDER, orders, pages
from app.employers.funding.rules import Credit
from app.employers.funding.tables import funding_pages
from app.ledger.commands import Origin, Request, fingerprint
from app.ledger.due import find_on_each_node, postponed
from app.ledger.functions import SqlFunction
from app.ledger.pacing import submit_paced
from app.ledger.services import Services
from app.platform.concurrency import for_each

LEASE = timedelta(seconds=5)
PAGES_AT_ONCE = 2
PAGES_PER_POLL = 20

# A `due_at` far beyond any lease was set by a clock that was ahead, so that page is due too.
LONGEST_LEASE = 6 * LEASE
_IS_DUE = (pages.due_at <= func.now()) | (pages.due_at > func.now() + LONGEST_LEASE)


class DuePage(msgspec.Struct, order=True):
    due_at: datetime
    first_item: int
    wallet_id: UUID
    order_id: UUID


_find_due_pages = SqlFunction("find_due_pages", 1, list[DuePage])

log = structlog.get_logger()


async def credit_due_pages(services: Services) -> bool:
    """Returns whether there was anything to do."""
    due = await find_on_each_node(
        services.router, _find_due_pages, longest_lease=LONGEST_LEASE, most=PAGES_PER_POLL
    )
    oldest = sorted(due)[:PAGES_PER_POLL]
    await for_each(oldest, lambda page: _credit_page(services, page), PAGES_AT_ONCE)
    return bool(due)


async def _credit_page(services: Services, page: DuePage) -> None:
    unfinished = update(funding_pages).where(_is_unfinished(page))
    lease = unfinished.where(_IS_DUE).values(due_at=func.now() + LEASE)
    name = page.order_id, page.first_item
    if postponed(services.router).must_wait(name):
        # The lease puts it behind the pages that can be finished.
        await services.database.run_shard(page.wallet_id, lease)
        return
    leased = await services.database.run_shard(
        page.wallet_id,
        lease.where(SAME_ORDER, orders.wallet_id == page.wallet_id)
        .returning(orders.actor, orders.correlation_id, orders.created_at)
        .returning(pages.wallet_ids, pages.pockets, pages.amounts),
    )
    if not leased:
        return
    await services.database.await_standby(page.wallet_id)
    actor, correlation_id, ordered_at, *items = leased[0]
    order, origin = ORDER.format(page.order_id), Origin(actor, correlation_id)
    credits_ = [
        Credit(
            wallet_id=wallet_id,
            employer_id=page.wallet_id,
            origin=origin,
            request=Request("credit", f"{order}:{item}", fingerprint({pocket: amount})),
            not_before=ordered_at,
            order_id=page.order_id,
            pocket=pocket,
            amount=amount,
        )
        for item, (wallet_id, pocket, amount) in enumerate(
            zip(*items, strict=True), page.first_item
        )
    ]
    if failed := await _submit_all(services, credits_):
        # The page is tried again when its lease ends.
        postponed(services.router).note(name, (credit.wallet_id for credit, _ in failed))
        log.warning("credits_postponed", order=order, count=len(failed), error=repr(failed[0][1]))
        # An earlier try may have reached more wallets.
        missing = sum(credit.amount for credit, _ in failed)
        so_far = func.greatest(pages.credited_so_far, pages.total - missing)
        await services.database.run_shard(page.wallet_id, unfinished.values(credited_so_far=so_far))
    else:
        await services.database.run_shard(page.wallet_id, unfinished.values(credited_at=func.now()))


async def _submit_all(
    services: Services, credits_: list[Credit]
) -> list[tuple[Credit, BaseException]]:
    """Retries the failed credits while any succeed, and returns the last failures.

    Retrying the whole page would not work: a queue shorter than a page refuses the same credits
    each time.
    """
    outcomes = await submit_paced(services, credits_)
    failed = [
        (credit, outcome)
        for credit, outcome in zip(credits_, outcomes, strict=True)
        if isinstance(outcome, BaseException)
    ]
    if 0 < len(failed) < len(credits_):
        return await _submit_all(services, [credit for credit, _ in failed])
    return failed


def _is_unfinished(page: DuePage) -> ColumnElement[bool]:
    return and_(
        pages.wallet_id == page.wallet_id,
        pages.order_id == page.order_id,
        pages.first_item == page.first_item,
        pages.credited_at.is_(None),
    )
