from typing import Any
from uuid import UUID

from sqlalchemy import Select, select

from app.ledger.tables import AnyRow, employee_directory
from app.wallets.schemas import Wallet

employees = employee_directory.c


def employees_of(employer_id: UUID) -> Select[*tuple[Any, ...]]:
    return select(employee_directory).where(employees.employer_id == employer_id)


def as_wallet(row: AnyRow) -> Wallet:
    return Wallet(
        id=row.wallet_id,
        employer_id=row.employer_id,
        external_id=row.external_id,
        name=row.name,
        cpf=row.cpf,
    )
