from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, DateTime, Text, any_, cast, func, select
from sqlalchemy.dialects.postgresql import ARRAY

from app.cards.purchases.messages import METADATA
from app.cards.statements.schemas import Balances, Leg, PocketBalance, StatementLine, Transaction
from app.events.envelope import public_details
from app.ledger import accounts
from app.ledger.calls import Call
from app.ledger.event_types import type_named
from app.ledger.stamps import DECIDED_AT
from app.ledger.tables import AnyRow, events, requests
from app.platform.identity.callers import Role
from app.platform.ids import transaction_id

# A cardholder sees only these details. Others may name a processor, a fraud rule or an account.
CARDHOLDERS_DETAILS = {
    *("advice", "final", "limit", "reverses", "pockets"),
    *("rail", "cash_amount", "occurred_at", "reference"),
    *("card_status", "blocked_by", "inactive", "wallet_kind"),
}


def happened_by(at: datetime, last_stamp: datetime) -> ColumnElement[bool]:
    """If a wrong clock left stamps in the future, it also checks `decided_at`, which is slower."""
    stamped = events.created_at <= at
    if last_stamp <= datetime.now(UTC):
        return stamped
    decided = func.jsonb_extract_path_text(events.details, DECIDED_AT)
    return stamped | (cast(decided, DateTime(timezone=True)) <= at)


def pocket_balances(
    balances: Mapping[str, int], pockets: Iterable[str]
) -> dict[str, PocketBalance]:
    """Includes any pocket that had money then, even if the program no longer has it."""
    pockets = [*pockets, *(name.partition(":")[0] for name in balances)]
    return {
        pocket: PocketBalance(
            available=accounts.balance_of(balances, accounts.available(pocket)),
            held=accounts.balance_of(balances, accounts.held(pocket)),
            owed=accounts.balance_of(balances, accounts.owed(pocket)),
        )
        for pocket in pockets
    }


def as_balances(
    wallet_id: UUID, version: int, balances: Mapping[str, int], names: Mapping[str, str]
) -> Balances:
    pockets = pocket_balances(balances, names)
    shown = {pocket: names.get(pocket, pocket) for pocket in pockets}
    return Balances(wallet_id=wallet_id, version=version, pockets=pockets, pocket_names=shown)


def as_line(row: AnyRow, pocket: str | None) -> StatementLine:
    prefix = f"pocket:{pocket}:" if pocket else "pocket:"
    spent = sum(
        amount
        for account, amount in zip(row.leg_accounts, row.leg_amounts, strict=True)
        if account.startswith(prefix) and not account.endswith(":held")
    )
    return StatementLine.model_validate(_columns(row) | {"amount": -spent})


def as_transaction(row: AnyRow, role: Role) -> Transaction:
    legs = [
        Leg(account=account, side="debit" if amount > 0 else "credit", amount=abs(amount))
        for account, amount in zip(row.leg_accounts, row.leg_amounts, strict=True)
    ]
    shown = {"legs": legs, "hash": row.hash.hex(), "details": public_details(row.details)}
    whole = Transaction.model_validate(_columns(row) | shown)
    return _for_the_cardholder(whole, row) if role == Role.CARDHOLDER else whole


def _for_the_cardholder(whole: Transaction, row: AnyRow) -> Transaction:
    """Keeps the effect on their pockets, and hides the actor and the issuer's side."""
    legs = [leg for leg in whole.legs if accounts.pocket_of(leg.account)]
    details = {key: v for key, v in (whole.details or {}).items() if key in CARDHOLDERS_DETAILS}
    amount, event_type = whole.amount, type_named(whole.type)
    if event_type.amount_includes_issuer and not row.card_ref:
        amount = max(sum(leg.amount for leg in legs if leg.side == s) for s in ("debit", "credit"))
    return whole.model_copy(
        update={
            "amount": amount,
            "legs": legs,
            "details": details or None,
            "reason": whole.reason if event_type.reason_is_public else None,
            "actor": None,
            "correlation_id": None,
        }
    )


def _columns(row: AnyRow) -> dict[str, Any]:
    noted = {name: (row.details or {}).get(name) for name in ("occurred_at", "reference")}
    return row._asdict() | noted | {"transaction_id": transaction_id(row.wallet_id, row.sequence)}


async def with_metadata(call: Call, wallet_id: UUID, transactions: list[Transaction]) -> None:
    """Fills in `metadata`. It is read as the writer, since the reader may not see `requests`."""
    if wanted := {str(t.sequence): t for t in transactions if "has_metadata" in (t.details or ())}:
        rows = requests.c
        query = select(rows.external_id, rows.position).where(
            rows.wallet_id == wallet_id,
            rows.scope == METADATA,
            rows.external_id == any_(cast(list(wanted), ARRAY(Text))),
        )
        for sequence, metadata in await call.services.database.read_shard(None, wallet_id, query):
            wanted[sequence].metadata = metadata
