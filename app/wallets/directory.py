"""An employer's employees, by CPF."""

from uuid import UUID

import msgspec

from app.ledger.directory import DirectoryCall
from app.ledger.functions import SqlFunction
from app.problems import RefusedError, idempotency_conflict
from sharding.batching import Limits
from sharding.router import Router


class Employee(msgspec.Struct):
    employer_id: UUID
    wallet_id: UUID
    fingerprint: UUID
    cpf: str
    name: str
    external_id: str


def cpf_taken() -> RefusedError:
    return RefusedError(409, "cpf_taken", "This employer already has a wallet with this CPF.")


class EmployeeDirectory:
    def __init__(self, router: Router, limits: Limits) -> None:
        self._claim: DirectoryCall[Employee, UUID | None] = DirectoryCall(
            router, SqlFunction("claim_employees", 1, list[UUID | None]), limits
        )

    async def claim(self, employee: Employee) -> None:
        """Passes for the first claim and its repeats. A refused claim leaves nothing behind."""
        first = await self._claim(employee.employer_id, employee)
        if first is None:
            raise cpf_taken()
        if first != employee.fingerprint:
            raise idempotency_conflict()
