from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Query, Response

from app.employers.accounts import service
from app.employers.accounts.queries import (
    as_employer,
    as_statement_line,
    employers_matching,
    read_employer,
)
from app.employers.accounts.references import reference_taken
from app.employers.accounts.rules import RenameEmployer, too_little_prefunded
from app.employers.accounts.schemas import (
    Employer,
    EmployerChange,
    EmployerCreated,
    EmployerStatementLine,
    NewDeposit,
    NewEmployer,
    NewWithdrawal,
)
from app.ledger.accounts import PREFUNDED
from app.ledger.calls import AsAdmin, AsAuditor, AsEmployerOrAuditor
from app.ledger.statements import StatementPaging
from app.ledger.tables import events
from app.ledger.wallet import Kind
from app.platform.fields import NO_CONTROLS, EmployerId, History, Page, Posted
from app.platform.http.openapi import ARCHIVED, idempotent
from app.platform.http.paging import Paging
from app.platform.http.responses import respond

router = APIRouter(prefix="/v1/employers", tags=["Employers"])


@router.post("", status_code=201, response_model=EmployerCreated, responses=idempotent())
async def create_employer(body: NewEmployer, call: AsAdmin) -> Response:
    """Admin only. The `external_id` is unique in the ledger."""
    return respond(await service.open_employer(call.services, call.origin, body))


@router.get("")
async def list_employers(
    call: AsAuditor,
    paging: Paging,
    q: Annotated[
        str | None,
        Query(
            max_length=200,
            pattern=NO_CONTROLS,
            description="A part of the name, in any case and without accents if you like. "
            "Or the whole CNPJ or external id.",
            examples=["Exemplo"],
        ),
    ] = None,
) -> Page[Employer]:
    """For auditors. In the order of their ids."""
    rows = await call.read(employers_matching(q, paging.after(UUID)).limit(paging.limit + 1))
    return paging.page(rows, as_employer, lambda row: row.wallet_id)


@router.get("/{employer_id}")
async def get_employer(employer_id: EmployerId, call: AsEmployerOrAuditor) -> Employer:
    """For the employer itself, and auditors."""
    return await read_employer(call, employer_id)


@router.patch("/{employer_id}")
async def change_employer(employer_id: EmployerId, body: EmployerChange, call: AsAdmin) -> Employer:
    """Admin only. Renames the employer."""
    command = RenameEmployer(wallet_id=employer_id, origin=call.origin, name=body.name)
    await call.services.ledger.submit(command)
    return await read_employer(call, employer_id)


@router.post(
    "/{employer_id}/deposits",
    status_code=201,
    response_model=Posted,
    responses=idempotent(reference_taken("emp_…", "pix-1")),
)
async def create_deposit(employer_id: EmployerId, body: NewDeposit, call: AsAdmin) -> Response:
    """Admin only. Records money that the employer has paid into the bank."""
    return respond(await service.deposit(call.services, call.origin, employer_id, body))


@router.post(
    "/{employer_id}/withdrawals",
    status_code=201,
    response_model=Posted,
    responses=idempotent(too_little_prefunded(0)),
)
async def create_withdrawal(
    employer_id: EmployerId, body: NewWithdrawal, call: AsAdmin
) -> Response:
    """Admin only. Records that you pay unused prefunding back. Book it before you pay it."""
    return respond(await service.withdraw(call.services, call.origin, employer_id, body))


@router.get("/{employer_id}/statement", responses=ARCHIVED)
async def get_employer_statement(
    employer_id: EmployerId, call: AsEmployerOrAuditor, paging: StatementPaging
) -> History[EmployerStatementLine]:
    """For the employer itself, and auditors. What changed its prefunded money, newest first."""
    await call.read_wallet(employer_id, Kind.EMPLOYER)
    query = paging.query(employer_id).where(events.leg_accounts.overlap([PREFUNDED]))
    rows = await call.read_shard(employer_id, query)
    return await paging.page(call.services.database, employer_id, rows, as_statement_line)
