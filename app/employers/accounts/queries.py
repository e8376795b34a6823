from app.employers.accounts.schemas import EmployerStatementLine
from app.employers.funding.ids import order_of
from app.ledger.accounts import PREFUNDED, balance_of
from app.ledger.tables import AnyRow
from app.platform.ids import transaction_id

# A return's external id is an employee's transaction, which would tell how active they are.
_NAMED_BY_THE_CALLER = ("deposit", "funding_order", "withdrawal")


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
