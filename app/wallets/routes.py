from fastapi import APIRouter, Response

from app.wallets import service
from app.wallets.directory import cpf_taken
from app.wallets.schemas import NewWallet, WalletCreated
from app.web.calls import AsEmployer
from app.web.openapi import idempotent
from app.web.responses import respond

router = APIRouter(prefix="/v1", tags=["Wallets"])


@router.post(
    "/wallets", status_code=201, response_model=WalletCreated, responses=idempotent(cpf_taken())
)
async def create_wallet(body: NewWallet, call: AsEmployer) -> Response:
    """For the employer. The `external_id` and the CPF are each unique among its wallets."""
    call.caller.must_own("employer", body.employer_id)
    return respond(await service.open_wallet(call.services, call.origin, body))
