from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import ColumnElement, DateTime, Select, cast, func, select

from app.cards.statements.schemas import Leg, PocketBalance, StatementLine, Transaction
from app.events.envelope import public_details
from app.ledger import accounts
from app.ledger.database import Database
from app.ledger.ids import transaction_id
from app.ledger.stamps import DECIDED_AT
from app.ledger.tables import AnyRow, balance_snapshots, ledger_events
from app.platform.identity.callers import Role
from app.platform.problems import RefusedError, archived, not_found

events = ledger_events.c

# Any other key is the ledger's own, and may name a processor, a fraud rule or other accounts.
CARDHOLDERS_DETAILS = {
    *("advice", "final", "limit", "reverses"),
    *("card_status", "blocked_by", "inactive", "wallet_kind"),
}


def events_of(wallet_id: UUID) -> Select[*tuple[Any, ...]]:
    return select(ledger_events).where(events.wallet_id == wallet_id)


def happened_by(at: datetime, last_stamp: datetime) -> ColumnElement[bool]:
    """While a wallet's stamps are ahead, the times of its decisions count too. That is slower."""
    stamped = events.created_at <= at
    if last_stamp <= datetime.now(UTC):
        return stamped
    decided = func.jsonb_extract_path_text(events.details, DECIDED_AT)
    return stamped | (cast(decided, DateTime(timezone=True)) <= at)


class ArchivedPart(NamedTuple):
    before: datetime
    # The wallet after its last archived event.
    version: int
    updated_at: datetime
    balances: dict[str, int]


async def archived_part(database: Database, wallet_id: UUID) -> ArchivedPart | None:
    if not (line := await database.archived_before(wallet_id)):
        return None
    last = balance_snapshots.c
    query = (
        select(last.version, last.updated_at, last.balances)
        .where(last.wallet_id == wallet_id, last.updated_at < line)
        .order_by(last.version.desc())
    )
    rows = await database.read_shard(wallet_id, wallet_id, query.limit(1))
    return ArchivedPart(line, *rows[0]) if rows else None


async def no_such_event(database: Database, wallet_id: UUID, sequence: int) -> RefusedError:
    gone = await archived_part(database, wallet_id)
    return archived() if gone and sequence <= gone.version else not_found("transaction")


def pocket_balances(
    balances: Mapping[str, int], pockets: Iterable[str]
) -> dict[str, PocketBalance]:
    """With any pocket that had money then, even if the program has lost it since."""
    pockets = [*pockets, *(name.partition(":")[0] for name in balances)]
    return {
        pocket: PocketBalance(
            available=accounts.balance_of(balances, accounts.available(pocket)),
            held=accounts.balance_of(balances, accounts.held(pocket)),
            owed=accounts.balance_of(balances, accounts.owed(pocket)),
        )
        for pocket in pockets
    }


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
    """Its effect on their pockets, with nothing about who did it, or the issuer's side."""
    legs = [leg for leg in whole.legs if accounts.pocket_of(leg.account)]
    details = {key: v for key, v in (whole.details or {}).items() if key in CARDHOLDERS_DETAILS}
    amount = whole.amount
    # An adjustment's amount counts the issuer's legs too, as does that of its reversal or refusal.
    if whole.type in ("adjustment", "reversal", "decline") and not row.card_ref:
        amount = max(sum(leg.amount for leg in legs if leg.side == s) for s in ("debit", "credit"))
    return whole.model_copy(
        update={
            "amount": amount,
            "legs": legs,
            "details": details or None,
            # A decline's is a code. Any other was written by staff.
            "reason": whole.reason if whole.type == "decline" else None,
            "actor": None,
            "correlation_id": None,
        }
    )


def _columns(row: AnyRow) -> dict[str, Any]:
    return row._asdict() | {"transaction_id": transaction_id(row.wallet_id, row.sequence)}
