"""The directory of each employer's employees, which keeps their CPFs unique."""

from functools import cache
from uuid import UUID

import msgspec

from app.ledger.directory import DirectoryCall
from app.ledger.functions import SqlFunction
from app.ledger.services import Services
from app.platform.problems import RefusedError, idempotency_conflict


class Employee(msgspec.Struct):
    employer_id: UUID
    wallet_id: UUID
    # The wallet's id if it was created before the ledger had a key for pseudonyms.
    unkeyed_id: UUID
    fingerprint: UUID
    cpf: str
    name: str
    external_id: str


class FirstClaim(msgspec.Struct):
    wallet_id: UUID
    fingerprint: UUID


def cpf_taken() -> RefusedError:
    return RefusedError(409, "cpf_taken", "This employer already has a wallet with this CPF.")


@cache
def _claims(services: Services) -> DirectoryCall[Employee, FirstClaim | None]:
    claim = SqlFunction("claim_employees", 1, list[FirstClaim | None])
    return DirectoryCall(services.router, claim, services.queue_limits)


async def claim_employee(services: Services, employee: Employee) -> UUID:
    """Lists the employee and returns the wallet's id, also on a repeat.

    A refused claim stores nothing.
    """
    first = await _claims(services)(employee.employer_id, employee)
    if first is None:
        raise cpf_taken()
    if first.fingerprint != employee.fingerprint:
        raise idempotency_conflict()
    return first.wallet_id
