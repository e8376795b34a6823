"""Checks every answer that the clients got against the ledger, and the other way round."""

import sqlite3
from collections.abc import Iterable
from datetime import datetime

import msgspec

from app.local.company import seeded_wallet
from app.platform.ids import transaction_id
from loadtests.harness.workload import UNAFFORDABLE
from loadtests.runs.protocol import Plan, Told
from sharding.connections import Connection

_EVENTS = """
    SELECT wallet_id, sequence, external_id, original_external_id, type = 'decline',
        leg_accounts, leg_amounts
    FROM ledger_events WHERE created_at >= %s AND external_id ^@ %s
"""
_TABLES = """
    CREATE TABLE told (external_id, verdict, card, transaction_id, charged, held);
    CREATE TABLE booked (external_id, original, verdict, wallet, transaction_id, charged, held);
"""
_INDEXES = """
    CREATE INDEX told_by_id ON told (external_id);
    CREATE INDEX booked_by_id ON booked (external_id);
"""
_BOTH = "told JOIN booked USING (external_id)"
# By what is wrong, a query for the external ids that it is wrong with.
_FAULTS = {
    "Answers that the ledger does not have": """
        SELECT external_id FROM told LEFT JOIN booked USING (external_id)
        WHERE told.verdict <> 'unanswered' AND booked.verdict IS NULL""",
    "Messages that the ledger has more than once": """
        SELECT external_id FROM booked GROUP BY 1 HAVING count(*) > 1""",
    "Messages in the ledger that no generator reported": """
        SELECT external_id FROM booked LEFT JOIN told USING (external_id)
        WHERE told.verdict IS NULL""",
    "Answers that differ from the ledger": f"""
        SELECT external_id FROM {_BOTH}
        WHERE told.verdict <> 'unanswered' AND (told.verdict <> booked.verdict
            OR told.verdict = 'posted' AND told.transaction_id IS NOT booked.transaction_id)""",
    "Messages that moved the wrong money": f"""
        SELECT external_id FROM {_BOTH}
        WHERE CASE booked.verdict WHEN 'declined' THEN booked.charged OR booked.held
            ELSE booked.charged <> told.charged OR booked.held <> told.held
                OR wallet <> wallet_of(card) END""",
    "Purchases that were approved with no money for them": f"""
        SELECT external_id FROM booked WHERE charged >= {UNAFFORDABLE}""",
    "Reversals that did not undo their purchase": f"""
        SELECT told.external_id FROM {_BOTH}
        LEFT JOIN booked AS sale ON sale.external_id = booked.original
        WHERE told.charged IS NULL AND booked.charged + coalesce(sale.charged, 0) <> 0""",
}


class Books(msgspec.Struct):
    # Card messages, each counted once however often it was sent.
    posted: int
    declined: int
    unanswered: int
    # Whether all wallets were also compared with their legs, and the trial balance with zero.
    audited: bool
    faults: list[str]


class Answers:
    """Kept in a temporary file, since a soak has more than memory should hold."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._store = sqlite3.connect("")
        self._store.executescript(_TABLES)
        self._store.create_function(
            "wallet_of", 1, lambda card: seeded_wallet(plan.company, card).hex
        )

    def add(self, told: Iterable[Told]) -> None:
        rows = map(msgspec.structs.astuple, told)
        self._store.executemany("INSERT INTO told VALUES (?, ?, ?, ?, ?, ?)", rows)

    def check(self, ledger: Connection, since: datetime) -> Books:
        events = ledger.cursor().stream(_EVENTS, [since, f"{self._plan.run}-"])
        rows = (
            (
                *(external_id, original, "declined" if declined else "posted"),
                *(wallet.hex, transaction_id(wallet, sequence), *_moved(accounts, amounts)),
            )
            for wallet, sequence, external_id, original, declined, accounts, amounts in events
        )
        self._store.executemany("INSERT INTO booked VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self._store.executescript(_INDEXES)
        faults = []
        for wrong, query in _FAULTS.items():
            [(count, example)] = self._store.execute(
                f"SELECT count(DISTINCT external_id), min(external_id) FROM ({query})"
            )
            if count:
                faults.append(f"{wrong}: {count:,}, such as {example}.")
        # "unanswered" sorts last, so a message counts as that only if no copy got an answer.
        verdicts = "SELECT min(verdict) AS verdict FROM told GROUP BY external_id"
        counts = dict(self._store.execute(f"SELECT verdict, count(*) FROM ({verdicts}) GROUP BY 1"))
        posted, declined, unanswered = (
            counts.get(verdict, 0) for verdict in ("posted", "declined", "unanswered")
        )
        return Books(posted, declined, unanswered, audited=False, faults=faults)


def _moved(accounts: list[str], amounts: list[int]) -> tuple[int, int]:
    """What merchants were credited, and what was put on hold."""
    legs = list(zip(accounts, amounts, strict=True))
    return (
        -sum(amount for account, amount in legs if account.endswith(":payable")),
        -sum(amount for account, amount in legs if account.endswith(":held")),
    )
