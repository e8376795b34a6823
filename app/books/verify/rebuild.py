"""Rebuilds wallets, positions and totals from events, as the owner. It never changes an event."""

import time
from collections.abc import Collection
from datetime import datetime
from uuid import UUID

import msgspec

from app.books.closing.service import CLOSE_LOCK
from app.books.history import WalletRange, long_transaction
from app.books.verify.checking import CheckedWallet, check_range
from app.books.verify.replay import BEYOND_REPAIR, Damage
from app.books.verify.service import OnProgress
from app.books.verify.snapshots import REPLACE_STATE
from app.ledger.stamps import CLOCK_BOUND
from app.ledger.wallet import Wallet
from schema import ARCHIVE_LOCK
from sharding.connections import Connection

ROUNDS = 4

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


def rebuild_wallets(
    admin: Connection, wallet_ids: Collection[UUID], on_progress: OnProgress
) -> list[Damage]:
    """Returns the damage that is left.

    A write that was decided from the damaged state can still commit within CLOCK_BOUND, and store
    the damage again. So each rebuilt wallet is checked again after that time.
    """
    admin.execute("SELECT pg_advisory_lock_shared(%s)", [ARCHIVE_LOCK])
    [(archived_before,)] = admin.execute("SELECT max(ends_at) FROM archived_months")
    left: dict[UUID, list[Damage]] = {}
    for _ in range(ROUNDS):
        rebuilt = []
        for done, wallet_id in enumerate(wallet_ids, 1):
            left[wallet_id], changed = _rebuild(admin, wallet_id, archived_before)
            rebuilt += [wallet_id] * changed
            on_progress("Rebuilding", done, len(wallet_ids))
        if not (wallet_ids := rebuilt):
            break
        time.sleep(CLOCK_BOUND.total_seconds())
    return [damage for found in left.values() for damage in found]


def _rebuild(
    admin: Connection, wallet_id: UUID, archived_before: datetime | None
) -> tuple[list[Damage], bool]:
    """Returns the damage found, and whether it changed the wallet. Its writes wait meanwhile."""
    with long_transaction(admin):
        admin.execute("UPDATE wallets SET version = version WHERE wallet_id = %s", [wallet_id])
        for checked in list(
            check_range(admin, WalletRange(wallet_id, wallet_id), archived_before, deep=True)
        ):
            state, parts = checked.state, {damage.part for damage in checked.damage}
            if not state or parts <= set(BEYOND_REPAIR):
                return checked.damage, False
            if min(state.balances.values(), default=0) < 0:
                message = "The wallet's legs leave a balance below zero. Make an adjustment first."
                return [Damage("history", message, wallet_id, state.version)], False
            _store(admin, state, checked)
            return checked.damage, True
    return [], False


def rebuild_totals(admin: Connection) -> None:
    with admin.transaction():
        admin.execute("SELECT pg_advisory_xact_lock(%s)", [CLOSE_LOCK])
        admin.execute("DELETE FROM closed_totals")
        admin.execute(
            "INSERT INTO closed_totals (account, type, debits, credits)"
            " SELECT account, type, sum(debits), sum(credits) FROM day_totals GROUP BY 1, 2"
        )


def _store(admin: Connection, state: Wallet, checked: CheckedWallet) -> None:
    admin.execute(STORE_WALLETS, {"rows": msgspec.json.encode([state]).decode()})
    # The worker takes new snapshots in place of the wrong ones.
    admin.execute(
        "DELETE FROM balance_snapshots WHERE wallet_id = %s AND version = ANY (%s::bigint[])",
        [state.wallet_id, checked.wrong_snapshots],
    )
    for key, expected in checked.requests.positions.items():
        position = msgspec.json.encode(expected.position).decode()
        admin.execute(_POSITION, [state.wallet_id, *key, position, expected.due_at])
