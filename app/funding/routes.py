from typing import Any
from uuid import UUID

from fastapi import APIRouter, Request, Response
from sqlalchemy import tuple_

from app.fields import EmployerId, Instant, OrderId, Page
from app.funding import service
from app.funding.queries import as_order, orders, orders_of
from app.funding.rules import insufficient_funds
from app.funding.schemas import NewOrder, Order, OrderAccepted
from app.ledger.wallet import Kind
from app.problems import not_found
from app.web.calls import AsEmployer, AsEmployerOrAuditor
from app.web.openapi import idempotent, json_body
from app.web.paging import Paging
from app.web.responses import respond

_OrderKey: Any = tuple[Instant, UUID]

router = APIRouter(prefix="/v1/employers/{employer_id}/funding-orders", tags=["Funding"])


@router.post(
    "",
    status_code=202,
    response_model=OrderAccepted,
    responses=idempotent(insufficient_funds()),
    openapi_extra=json_body(NewOrder),
)
async def create_funding_order(
    employer_id: EmployerId, request: Request, call: AsEmployer
) -> Response:
    """For the employer. The order is checked whole, and one faulty item refuses all of it.

    Its total is reserved at once. The worker then credits each item exactly once.
    """
    call.caller.must_own("employer", employer_id)
    content = await request.body()
    return respond(await service.place_json_order(call.services, call.origin, employer_id, content))


@router.get("")
async def list_funding_orders(
    employer_id: EmployerId, call: AsEmployerOrAuditor, paging: Paging
) -> Page[Order]:
    """For the employer, and auditors. Newest first."""
    call.caller.must_own("employer", employer_id)
    query = orders_of(employer_id).order_by(orders.created_at.desc(), orders.order_id.desc())
    if last := paging.after(_OrderKey):
        query = query.where(tuple_(orders.created_at, orders.order_id) < last)
    rows = await call.read(query.limit(paging.limit + 1))
    if not rows:
        await call.read_wallet(employer_id, Kind.EMPLOYER)
    return paging.page(rows, as_order, lambda row: (row.created_at, row.order_id))


@router.get("/{order_id}")
async def get_funding_order(
    employer_id: EmployerId, order_id: OrderId, call: AsEmployerOrAuditor
) -> Order:
    """For the employer, and auditors."""
    call.caller.must_own("funding order", employer_id)
    rows = await call.read(orders_of(employer_id).where(orders.order_id == order_id))
    if not rows:
        raise not_found("funding order")
    return as_order(rows[0])
