from fastapi import APIRouter, Response

from app.employers.accounts import service
from app.employers.accounts.queries import as_statement_line
from app.employers.accounts.references import reference_taken
from app.employers.accounts.rules import too_little_prefunded
from app.employers.accounts.schemas import (
    Employer,
    EmployerCreated,
    EmployerStatementLine,
    NewDeposit,
    NewEmployer,
    NewWithdrawal,
)
from app.ledger.accounts import PREFUNDED, balance_of
from app.ledger.calls import AsAdmin, AsEmployerOrAuditor
from app.ledger.statements import StatementPaging
from app.ledger.tables import events
from app.ledger.wallet import Kind
from app.platform.fields import EmployerId, History, Posted
from app.platform.http.openapi import ARCHIVED, idempotent
from app.platform.http.responses import respond

router = APIRouter(prefix="/v1/employers", tags=["Employers"])


@router.post("", status_code=201, response_model=EmployerCreated, responses=idempotent())
async def create_employer(body: NewEmployer, call: AsAdmin) -> Response:
    """Admin only. The `external_id` is unique in the ledger."""
    return respond(await service.open_employer(call.services, call.origin, body))


@router.get("/{employer_id}")
async def get_employer(employer_id: EmployerId, call: AsEmployerOrAuditor) -> Employer:
    """For the employer itself, and auditors."""
    row = await call.read_wallet(employer_id, Kind.EMPLOYER)
    return Employer(id=employer_id, name=row.name, available=balance_of(row.balances, PREFUNDED))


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
