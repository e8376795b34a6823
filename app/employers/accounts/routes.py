from fastapi import APIRouter, Response

from app.employers.accounts import service
from app.employers.accounts.schemas import Employer, EmployerCreated, NewDeposit, NewEmployer
from app.ledger.accounts import PREFUNDED, balance_of
from app.ledger.calls import AsAdmin, AsEmployerOrAuditor
from app.ledger.wallet import Kind
from app.platform.fields import EmployerId, Posted
from app.platform.http.openapi import idempotent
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
    "/{employer_id}/deposits", status_code=201, response_model=Posted, responses=idempotent()
)
async def create_deposit(employer_id: EmployerId, body: NewDeposit, call: AsAdmin) -> Response:
    """Admin only. Records money that the employer has paid into the bank."""
    return respond(await service.deposit(call.services, call.origin, employer_id, body))
