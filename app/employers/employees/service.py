from contextlib import suppress
from uuid import UUID

from app.employers.employees.directory import Employee, claim_employee
from app.employers.employees.rules import OpenWallet
from app.employers.employees.schemas import NewWallet
from app.ledger.commands import FindWallet, Origin, Request, fingerprint
from app.ledger.services import Services
from app.ledger.wallet import Kind
from app.platform.answers import Answer
from app.platform.ids import WALLET
from app.platform.problems import RefusedError


def possible_ids(services: Services, employer_id: UUID, external_id: str) -> tuple[UUID, UUID]:
    """Returns the id for a new wallet, and the id from before the ledger had a pseudonym key."""
    keyed = services.pseudonyms.wallet_id(employer_id, external_id)
    return keyed, WALLET.derive(employer_id, external_id)


async def open_wallet(
    services: Services, origin: Origin, wallet: NewWallet, wallet_id: UUID | None = None
) -> Answer:
    """Claims the CPF in the directory, and then opens the wallet.

    After a crash between the two, a repeat or a credit opens it. A caller that already knows the
    wallet's id may give it.
    """
    employer_id, submit = wallet.employer_id, services.ledger.submit
    keyed, unkeyed = possible_ids(services, employer_id, wallet.external_id)
    request = Request("wallet", wallet.external_id, fingerprint(wallet))
    await submit(FindWallet(wallet_id=employer_id, kind=Kind.EMPLOYER, origin=origin))
    if not wallet_id and services.pseudonyms.has_unkeyed_ids:
        # A failover may have lost an old wallet's directory row, while the wallet still has money.
        with suppress(RefusedError):
            await submit(FindWallet(wallet_id=unkeyed, kind=Kind.EMPLOYEE, origin=origin))
            wallet_id = unkeyed
    employee = Employee(
        employer_id=employer_id,
        wallet_id=wallet_id or keyed,
        unkeyed_id=unkeyed,
        fingerprint=request.fingerprint,
        cpf=wallet.cpf,
        name=wallet.name,
        external_id=wallet.external_id,
    )
    wallet_id = await claim_employee(services, employee)
    return await submit(
        OpenWallet(wallet_id=wallet_id, employer_id=employer_id, origin=origin, request=request)
    )
