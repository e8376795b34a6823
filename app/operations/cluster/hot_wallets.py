"""Finds the wallets that are written most often."""

import msgspec

from app.platform.ids import EMPLOYER, WALLET
from sharding.cluster.coordinator import Coordinator

HOTTEST_WALLETS = 5
# The query walks back from each recent wallet's newest event, so it reads little history.
_HOTTEST = """
    SELECT wallet_id, kind = 'employer' AS is_employer, version - coalesce((
        SELECT sequence FROM ledger_events AS older
        WHERE older.wallet_id = wallets.wallet_id AND created_at < %(since)s
        ORDER BY sequence DESC LIMIT 1), 0) AS writes
    FROM wallets WHERE updated_at >= %(since)s
    ORDER BY writes DESC LIMIT %(count)s
"""


class HotWallet(msgspec.Struct):
    wallet: str
    writes_per_second: float


def hottest_wallets(coordinator: Coordinator, seconds: float) -> list[HotWallet]:
    since = coordinator.value("SELECT now() - make_interval(secs => %s)", seconds)
    found = coordinator.connection.execute(_HOTTEST, {"since": since, "count": HOTTEST_WALLETS})
    return [
        HotWallet((EMPLOYER if is_employer else WALLET).format(id_), round(writes / seconds, 1))
        for id_, is_employer, writes in found
    ]
