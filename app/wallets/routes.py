from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Query, Response

from app.fields import Cpf, EmployerId, Page, WalletId
from app.identity.callers import Role
from app.ledger.wallet import Kind
from app.problems import not_found
from app.wallets import service
from app.wallets.directory import cpf_taken
from app.wallets.queries import as_wallet, employees, employees_of
from app.wallets.schemas import NewWallet, Wallet, WalletCreated
from app.web.calls import AsAnyReader, AsEmployer, AsEmployerOrAuditor
from app.web.openapi import idempotent
from app.web.paging import Paging
from app.web.responses import respond

router = APIRouter(prefix="/v1", tags=["Wallets"])


@router.post(
    "/wallets", status_code=201, response_model=WalletCreated, responses=idempotent(cpf_taken())
)
async def create_wallet(body: NewWallet, call: AsEmployer) -> Response:
    """For the employer. The `external_id` and the CPF are each unique among its wallets."""
    call.caller.must_own("employer", body.employer_id)
    return respond(await service.open_wallet(call.services, call.origin, body))


@router.get("/wallets/{wallet_id}")
async def get_wallet(wallet_id: WalletId, call: AsAnyReader) -> Wallet:
    """For the wallet's employer, the cardholder, and auditors."""
    employer_id = call.caller.employer_id
    if call.caller.role != Role.EMPLOYER or not employer_id:
        employer_id = (await call.read_wallet(wallet_id, Kind.EMPLOYEE)).employer_id
    # The directory's rows belong to the employer, so a cardholder's own is read on its behalf.
    query = employees_of(employer_id).where(employees.wallet_id == wallet_id)
    rows = await call.services.database.read(employer_id, query)
    if not rows:
        raise not_found("wallet")
    return as_wallet(rows[0])


@router.get("/employers/{employer_id}/wallets")
async def list_wallets(
    employer_id: EmployerId,
    call: AsEmployerOrAuditor,
    paging: Paging,
    cpf: Annotated[Cpf | None, Query(description="Only the wallet with this CPF.")] = None,
) -> Page[Wallet]:
    """For the employer, and auditors. In the order of their ids."""
    call.caller.must_own("employer", employer_id)
    query = employees_of(employer_id)
    if cpf:
        query = query.where(employees.cpf == cpf)
    if last := paging.after(UUID):
        query = query.where(employees.wallet_id > last)
    rows = await call.read(query.order_by(employees.wallet_id).limit(paging.limit + 1))
    if not rows:
        await call.read_wallet(employer_id, Kind.EMPLOYER)
    return paging.page(rows, as_wallet, lambda row: row.wallet_id)
