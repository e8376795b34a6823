"""An employer's employees, by CPF."""

from uuid import UUID

import msgspec

from app.ledger.directory import DirectoryCall
from app.ledger.functions import SqlFunction
from app.platform.problems import RefusedError, idempotency_conflict
from sharding.batching import Limits
from sharding.router import Router


class Employee(msgspec.Struct):
    employer_id: UUID
    wallet_id: UUID
    # The id that the wallet has if it was listed before the ledger had a key.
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


class EmployeeDirectory:
    def __init__(self, router: Router, limits: Limits) -> None:
        self._claim: DirectoryCall[Employee, FirstClaim | None] = DirectoryCall(
            router, SqlFunction("claim_employees", 1, list[FirstClaim | None]), limits
        )
        self._awaits_credit: DirectoryCall[dict[str, UUID], bool] = DirectoryCall(
            router, SqlFunction("find_awaited_credits", 1, list[bool]), limits
        )
        self._was_credited: DirectoryCall[UUID, bool] = DirectoryCall(
            router, SqlFunction("find_past_credits", 1, list[bool]), limits
        )

    async def claim(self, employee: Employee) -> UUID:
        """Returns the wallet, for the first claim and its repeats. A refusal leaves nothing."""
        first = await self._claim(employee.employer_id, employee)
        if first is None:
            raise cpf_taken()
        if first.fingerprint != employee.fingerprint:
            raise idempotency_conflict()
        return first.wallet_id

    async def is_funded(self, employer_id: UUID, wallet_id: UUID) -> bool:
        """Whether it has ever had money, or an accepted order is bringing some."""
        employee = {"employer_id": employer_id, "wallet_id": wallet_id}
        # In this order, so that a credit that lands between the two is not missed by both.
        if await self._awaits_credit(employer_id, employee):
            return True
        return await self._was_credited(wallet_id, wallet_id)
