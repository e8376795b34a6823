from uuid import UUID

from app.employers.accounts.rules import Deposit, OpenEmployer
from app.employers.accounts.schemas import NewDeposit, NewEmployer
from app.ledger.commands import Origin, Request, fingerprint
from app.ledger.services import Services
from app.platform.answers import Answer
from app.platform.ids import EMPLOYER


async def open_employer(services: Services, origin: Origin, employer: NewEmployer) -> Answer:
    employer_id = EMPLOYER.derive(employer.external_id)
    return await services.ledger.submit(
        OpenEmployer(
            wallet_id=employer_id,
            employer_id=employer_id,
            origin=origin,
            request=Request("employer", employer.external_id, fingerprint(employer)),
            employer=employer,
        )
    )


async def deposit(
    services: Services, origin: Origin, employer_id: UUID, money: NewDeposit
) -> Answer:
    request = Request("deposit", money.external_id, fingerprint(money))
    return await services.ledger.submit(
        Deposit(wallet_id=employer_id, origin=origin, request=request, amount=money.amount)
    )
