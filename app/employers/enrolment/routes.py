from typing import Annotated

from fastapi import APIRouter, Query

from app.cards.registry.rules import card_taken, card_unusable, too_many_cards
from app.employers.employees.directory import cpf_taken
from app.employers.employees.schemas import Enrolled
from app.employers.enrolment.service import enrol
from app.employers.uploads.bodies import FAULTY_FILE, Upload
from app.ledger.calls import AsEmployer
from app.ledger.wallet import Kind
from app.platform.fields import EmployerId
from app.platform.http.openapi import file_body, refusals

router = APIRouter(prefix="/v1", tags=["Wallets"])


@router.post(
    "/employers/{employer_id}/wallets/file",
    responses=refusals(FAULTY_FILE, cpf_taken(), card_taken(), card_unusable(), too_many_cards()),
    openapi_extra=file_body("CPF;Nome;Matrícula;Cartão\n529.982.247-25;Exemplo;17;tok_demo_1\n"),
)
async def upload_enrolment_file(
    employer_id: EmployerId,
    call: AsEmployer,
    file: Upload,
    dry_run: Annotated[bool, Query(description="Only check it.", examples=[False])] = False,
) -> Enrolled:
    """For the employer. The body is a CSV, XLSX, XLS or ODS file with the columns CPF and name.

    A staff number becomes the wallet's `external_id`, and a `card_token` is registered. A CPF that
    has a wallet keeps it, so the file can be sent again. Any fault refuses the whole file.
    """
    await call.read_wallet(employer_id, Kind.EMPLOYER)
    return await enrol(call.services, call.origin, call.caller, employer_id, file, dry_run)
