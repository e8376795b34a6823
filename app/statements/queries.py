from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import Select, select

from app.ledger import accounts
from app.ledger.database import Database
from app.ledger.ids import transaction_id
from app.ledger.tables import AnyRow, balance_snapshots, ledger_events
from app.problems import RefusedError, archived, not_found
from app.statements.schemas import Leg, PocketBalance, StatementLine, Transaction

events = ledger_events.c


def events_of(wallet_id: UUID) -> Select[*tuple[Any, ...]]:
    # The bound spares the planner the months that are made ahead.
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    return select(ledger_events).where(events.wallet_id == wallet_id, events.created_at < tomorrow)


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


def as_transaction(row: AnyRow) -> Transaction:
    legs = [
        Leg(account=account, side="debit" if amount > 0 else "credit", amount=abs(amount))
        for account, amount in zip(row.leg_accounts, row.leg_amounts, strict=True)
    ]
    return Transaction.model_validate(_columns(row) | {"legs": legs, "hash": row.hash.hex()})


def _columns(row: AnyRow) -> dict[str, Any]:
    return row._asdict() | {"transaction_id": transaction_id(row.wallet_id, row.sequence)}
