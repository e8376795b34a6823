from typing import Annotated, Any
from uuid import UUID

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import tuple_

from app.fields import EmployerId, ExternalId, Instant, OrderId, Page
from app.funding import service
from app.funding.queries import as_order, orders, orders_of
from app.funding.rules import insufficient_funds
from app.funding.schemas import DryRun, NewOrder, Order, OrderAccepted
from app.ledger.accounts import PREFUNDED, balance_of
from app.ledger.commands import Answer
from app.ledger.wallet import Kind
from app.problems import bad_field, not_found
from app.web.calls import AsEmployer, AsEmployerOrAuditor
from app.web.openapi import FAULTY_FILE, file_body, idempotent, json_body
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


@router.post(
    "/file",
    status_code=202,
    response_model=OrderAccepted,
    responses={200: {"model": DryRun}, **idempotent(insufficient_funds(), FAULTY_FILE)},
    openapi_extra=file_body("CPF;Refeição\n529.982.247-25;800,00\n"),
)
async def upload_funding_file(
    employer_id: EmployerId,
    request: Request,
    call: AsEmployer,
    external_id: Annotated[ExternalId | None, Query(description="A dry run needs none.")] = None,
    dry_run: Annotated[bool, Query(description="Only check it.", examples=[False])] = False,
) -> Response:
    """For the employer. The body is a CSV or XLSX file, with amounts in reais.

    It has a CPF column, and either a column for each pocket or `pocket` and `amount` columns.
    Any fault refuses the whole file, and each is listed with its row and column.
    """
    employer = await call.read_wallet(employer_id, Kind.EMPLOYER)
    if not (dry_run or external_id):
        raise bad_field("external_id", "Field required")
    async with service.large_orders:
        draft, sheet = await service.draft_file(call.services, employer_id, await request.body())
        if external_id and not dry_run:
            return respond(
                await service.place(call.services, call.origin, employer_id, external_id, draft)
            )
    totals = DryRun(
        total=draft.total,
        pockets=sheet.pockets,
        employees=sheet.employees,
        credits=sheet.credits,
        available=balance_of(employer.balances, PREFUNDED),
        digest=draft.content.hexdigest(),
    )
    return respond(Answer.of(200, totals))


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
