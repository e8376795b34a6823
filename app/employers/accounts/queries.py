from typing import Any
from uuid import UUID

import stdnum.br.cnpj
from sqlalchemy import ColumnElement, Select, column, func, literal_column, select, table

from app.employers.accounts.schemas import Employer, EmployerStatementLine
from app.employers.funding.ids import order_of
from app.ledger.accounts import PREFUNDED, balance_of
from app.ledger.calls import Call
from app.ledger.tables import AnyRow, wallets
from app.platform.ids import transaction_id
from app.platform.problems import not_found

# A return's external id is an employee's transaction, which would tell how active they are.
_NAMED_BY_THE_CALLER = ("deposit", "funding_order", "withdrawal")

_directory = table("employer_directory", *map(column, ["wallet_id", "external_id", "cnpj"]))
_listed = _directory.c
_EMPLOYERS = select(_directory, wallets.c.name, wallets.c.balances).join_from(
    _directory, wallets, _listed.wallet_id == wallets.c.wallet_id
)


async def read_employer(call: Call, employer_id: UUID) -> Employer:
    query = _EMPLOYERS.where(_listed.wallet_id == employer_id)
    for row in await call.read_shard(employer_id, query, "employer"):
        return as_employer(row)
    raise not_found("employer")


def employers_matching(words: str | None, after: UUID | None) -> Select[*tuple[Any, ...]]:
    query = _EMPLOYERS.order_by(_listed.wallet_id)
    if after:
        query = query.where(_listed.wallet_id > after)
    if not words:
        return query
    return query.where(
        (_listed.external_id == words)
        | (_listed.cnpj == stdnum.br.cnpj.compact(words))
        | (func.strpos(_folded(wallets.c.name), _folded(words.strip())) > 0)
    )


def _folded(text: object) -> ColumnElement[str]:
    """In lower case, and without accents."""
    decomposed = func.normalize(text, literal_column("NFD"))
    return func.lower(func.regexp_replace(decomposed, "[\u0300-\u036f]", "", "g"))


def as_employer(row: AnyRow) -> Employer:
    return Employer(
        id=row.wallet_id,
        name=row.name,
        available=balance_of(row.balances, PREFUNDED),
        external_id=row.external_id,
        cnpj=row.cnpj,
    )


def as_statement_line(row: AnyRow) -> EmployerStatementLine:
    legs, details = dict(zip(row.leg_accounts, row.leg_amounts, strict=True)), row.details or {}
    is_named = row.type in _NAMED_BY_THE_CALLER
    return EmployerStatementLine(
        transaction_id=transaction_id(row.wallet_id, row.sequence),
        type=row.type,
        created_at=row.created_at,
        amount=-legs[PREFUNDED],
        available=balance_of(row.balances, PREFUNDED),
        external_id=row.external_id if is_named else row.original_external_id,
        order_id=next(filter(None, map(order_of, legs)), None),
        bank_reference=details.get("bank_reference"),
        received_on=details.get("received_on"),
    )
