from typing import Any
from uuid import UUID

from sqlalchemy import Select, and_, case, func, select

from app.employers.funding.schemas import Order
from app.employers.funding.tables import funding_orders, funding_pages
from app.ledger.tables import AnyRow

orders, pages = funding_orders.c, funding_pages.c
SAME_ORDER = and_(pages.wallet_id == orders.wallet_id, pages.order_id == orders.order_id)


def orders_of(employer_id: UUID) -> Select[*tuple[Any, ...]]:
    # The subquery names the employer too. Otherwise Citus would ask every node.
    of_page = case((pages.credited_at.is_(None), pages.credited_so_far), else_=pages.total)
    credited = select(func.sum(of_page)).where(SAME_ORDER, pages.wallet_id == employer_id)
    return select(funding_orders, credited.scalar_subquery().label("credited")).where(
        orders.wallet_id == employer_id
    )


def as_order(row: AnyRow) -> Order:
    return Order(
        id=row.order_id,
        status="completed" if row.credited == row.total else "pending",
        total=row.total,
        credited=row.credited or 0,
        external_id=row.external_id,
        created_at=row.created_at,
    )
