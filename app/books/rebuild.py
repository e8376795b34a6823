"""Restores projections from events, as the owner. It never touches history."""

from datetime import datetime
from uuid import UUID

import msgspec

from app.books.checking import Checked, check_span
from app.books.closing import CLOSE_LOCK
from app.books.history import Connection, Span, long_transaction
from app.books.replay import Damage
from app.books.snapshots import REPLACE_STATE
from app.ledger.wallet import Wallet

STORE_WALLETS = f"""
    INSERT INTO wallets SELECT * FROM json_populate_recordset(NULL::wallets, %(rows)s)
    ON CONFLICT (wallet_id) DO UPDATE SET {REPLACE_STATE}
"""
_POSITION = """
    INSERT INTO requests (wallet_id, scope, external_id, position, due_at)
    VALUES (%s, %s, %s, %s, %s)
    ON CONFLICT (wallet_id, scope, external_id)
    DO UPDATE SET position = excluded.position, due_at = excluded.due_at
"""


def rebuild_wallet(admin: Connection, wallet_id: UUID, line: datetime | None) -> list[Damage]:
    """Returns the damage that is left. The wallet's writes wait meanwhile."""
    with long_transaction(admin):
        admin.execute("UPDATE wallets SET version = version WHERE wallet_id = %s", [wallet_id])
        for checked in _check(admin, wallet_id, line):
            if checked.state and min(checked.state.balances.values(), default=0) < 0:
                message = "Its legs leave a balance below zero. Make an adjustment first."
                return [Damage("history", message, wallet_id, checked.state.version)]
            if checked.state:
                _store(admin, checked.state, checked)
        return [damage for checked in _check(admin, wallet_id, line) for damage in checked.damage]


def rebuild_totals(admin: Connection) -> None:
    with admin.transaction():
        admin.execute("SELECT pg_advisory_xact_lock(%s)", [CLOSE_LOCK])
        admin.execute("DELETE FROM closed_totals")
        admin.execute(
            "INSERT INTO closed_totals (account, type, debits, credits)"
            " SELECT account, type, sum(debits), sum(credits) FROM day_totals GROUP BY 1, 2"
        )


def _check(admin: Connection, wallet_id: UUID, line: datetime | None) -> list[Checked]:
    return list(check_span(admin, Span(wallet_id, wallet_id), line, deep=True))


def _store(admin: Connection, state: Wallet, checked: Checked) -> None:
    admin.execute(STORE_WALLETS, {"rows": msgspec.json.encode([state]).decode()})
    # The worker takes new ones.
    admin.execute(
        "DELETE FROM balance_snapshots WHERE wallet_id = %s AND version = ANY (%s::bigint[])",
        [state.wallet_id, checked.wrong_snapshots],
    )
    for key, kept in checked.requests.positions.items():
        position = msgspec.json.encode(kept.position).decode()
        admin.execute(_POSITION, [state.wallet_id, *key, position, kept.due_at])
