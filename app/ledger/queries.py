from collections.abc import Iterable
from typing import Any
from uuid import UUID

from sqlalchemy import Select, any_, cast, func, select
from sqlalchemy.dialects.postgresql import ARRAY

from app.employers.employees.schemas import Wallet
from app.ledger.tables import AnyRow, employee_directory

employees = employee_directory.c


def employees_of(employer_id: UUID) -> Select[*tuple[Any, ...]]:
    return select(employee_directory).where(employees.employer_id == employer_id)


def named(employer_id: UUID, column: str, names: Iterable[object]) -> Select[*tuple[Any, ...]]:
    """Those who have one of these CPFs, or one of these wallet ids."""
    # As one string, which the driver sends far faster than a list.
    listed = func.string_to_array(",".join(map(str, names)), ",")
    wanted = cast(listed, ARRAY(employees[column].type))
    return employees_of(employer_id).where(employees[column] == any_(wanted))


def as_wallet(row: AnyRow) -> Wallet:
    return Wallet(
        id=row.wallet_id,
        employer_id=row.employer_id,
        external_id=row.external_id,
        name=row.name,
        cpf=row.cpf,
    )
