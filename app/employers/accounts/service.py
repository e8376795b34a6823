from uuid import UUID

from app.employers.accounts.references import (
    DEPOSIT,
    REFERENCE,
    Claim,
    ClaimedError,
    ClaimReference,
    RequireVoid,
    normal_form,
)
from app.employers.accounts.rules import Deposit, DryRunDeposit, OpenEmployer, Withdraw
from app.employers.accounts.schemas import NewDeposit, NewEmployer, NewWithdrawal
from app.ledger.commands import Origin, PositionKey, Request, fingerprint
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
    """Each step can be repeated, so a repeat finishes what a crash left half done."""
    submit = services.ledger.submit
    request = Request(DEPOSIT, money.external_id, fingerprint(money))
    if money.bank_reference:
        # A deposit that is refused, or is a repeat, must claim nothing.
        first = await submit(
            DryRunDeposit(wallet_id=employer_id, origin=origin, request=request, money=money)
        )
        if first.replayed:
            return first
        claim = Claim(employer_id, money.external_id, request.fingerprint)
        await claim_reference(services, origin, normal_form(money.bank_reference), claim)
    return await submit(Deposit(wallet_id=employer_id, origin=origin, request=request, money=money))


async def claim_reference(services: Services, origin: Origin, reference: str, claim: Claim) -> None:
    submit, key, void = services.ledger.submit, PositionKey(REFERENCE, reference), None
    while True:
        try:
            await submit(
                ClaimReference(origin=origin, position_key=key, claim=claim, replaces=void)
            )
        except ClaimedError as claimed:
            void = claimed.claim
            await submit(RequireVoid(wallet_id=void.employer_id, origin=origin, claim=void))
        else:
            return


async def withdraw(
    services: Services, origin: Origin, employer_id: UUID, money: NewWithdrawal
) -> Answer:
    request = Request("withdrawal", money.external_id, fingerprint(money))
    return await services.ledger.submit(
        Withdraw(wallet_id=employer_id, origin=origin, request=request, amount=money.amount)
    )
