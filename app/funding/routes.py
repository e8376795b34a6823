from fastapi import APIRouter, Response

from app.fields import EmployerId, OrderId
from app.funding import service
from app.funding.queries import as_order, orders, orders_of
from app.funding.rules import insufficient_funds
from app.funding.schemas import NewOrder, Order, OrderAccepted
from app.problems import not_found
from app.web.calls import AsEmployer, AsEmployerOrAuditor
from app.web.openapi import idempotent
from app.web.responses import respond

router = APIRouter(prefix="/v1/employers/{employer_id}/funding-orders", tags=["Funding"])


@router.post(
    "", status_code=202, response_model=OrderAccepted, responses=idempotent(insufficient_funds())
)
async def create_funding_order(
    employer_id: EmployerId, body: NewOrder, call: AsEmployer
) -> Response:
    """For the employer. The order is checked whole, and one faulty item refuses all of it.

    Its total is reserved at once. The worker then credits each item exactly once.
    """
    call.caller.must_own("employer", employer_id)
    return respond(await service.place_order(call.services, call.origin, employer_id, body))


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
