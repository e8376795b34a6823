"""The baseline: the same purchases as pgledger transfers, in bare SQL from pgbench."""

import os
import re
import subprocess
from collections.abc import Callable

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from loadtests.harness.database import require_durable_commits
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.programs import require_program
from loadtests.harness.seed import POCKET_CENTAVOS
from loadtests.harness.storage import HistorySize
from loadtests.harness.workload import CENTAVOS, MERCHANT_SKEW, MERCHANTS
from sharding.connections import Connection, connect

CLIENT_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128)
# The sweep ends once more clients bring the rate under this share of the best.
PAST_THE_PEAK = 0.8
WALLETS_PER_TRANSACTION = 50
NAME = "bolso-load"

# An account's id is computed from its number, so a transfer needs no lookup. Merchants sort after
# wallets: pgledger locks in id order, and so holds the contended row for the shortest time.
WALLET_BASE, MERCHANT_BASE, BANK = 1_000_000_000, 2_000_000_000, 3_000_000_000


def account_id(number: str) -> str:
    """SQL for an id as long as pgledger's own, which differs early so that it compares quickly."""
    return f"'pgla_' || {number} || '{'0' * 16}'"


_OPEN = f"""
    INSERT INTO pgledger_accounts (
        id, name, currency, allow_negative_balance, allow_positive_balance, created_at, updated_at)
    SELECT {account_id("number")}, '{NAME}', 'BRL', number = {BANK}, true, now(), now()
    FROM generate_series(%s::bigint, %s::bigint) AS number
    ON CONFLICT DO NOTHING
"""
_FUND = f"""
    SELECT count(*) FROM pgledger_create_transfers(transfer_requests => ARRAY(
        SELECT ({account_id(str(BANK))}, {account_id("number")}, {POCKET_CENTAVOS})
            ::transfer_request
        FROM generate_series(%s::bigint, %s::bigint) AS number), event_at => NULL)
"""
_HISTORY_SIZE = """
    SELECT count(*),
        pg_total_relation_size('pgledger_transfers') + pg_total_relation_size('pgledger_entries')
    FROM pgledger_transfers
"""
_TRANSFER = rf"""
\set wallet {WALLET_BASE} + random(1, :wallets)
\set merchant {MERCHANT_BASE} + random_zipfian(1, {MERCHANTS}, {MERCHANT_SKEW})
SELECT id FROM pgledger_create_transfer(
    {account_id(":wallet")}, {account_id(":merchant")}, {CENTAVOS});
"""


class Pgledger:
    def __init__(self, url: str, wallets: int) -> None:
        self._url = url
        self._wallets = wallets
        with connect(url) as connection:
            require_durable_commits(connection, "pgledger")
            _require_installed_and_unused(connection)
        self._pgbench = require_program("pgbench")

    def open_accounts(self) -> None:
        """Funds the wallets that are missing, through pgledger's own function."""
        with connect(self._url) as connection:
            connection.execute(_OPEN, [BANK, BANK])
            connection.execute(_OPEN, [MERCHANT_BASE + 1, MERCHANT_BASE + MERCHANTS])
            [(opened,)] = connection.execute("SELECT count(*) FROM pgledger_accounts")
            done, end = WALLET_BASE + opened - MERCHANTS - 1, WALLET_BASE + self._wallets
            for first in range(done + 1, end + 1, WALLETS_PER_TRANSACTION):
                numbers = [first, min(first + WALLETS_PER_TRANSACTION - 1, end)]
                with connection.transaction():
                    connection.execute(_OPEN, numbers)
                    connection.execute(_FUND, numbers)
        self.vacuum()

    def vacuum(self) -> None:
        with connect(self._url) as connection:
            connection.execute(
                "VACUUM ANALYZE pgledger_accounts, pgledger_transfers, pgledger_entries"
            )

    def history_size(self) -> HistorySize:
        with connect(self._url) as connection:
            return HistorySize(*connection.execute(_HISTORY_SIZE).fetchall()[0])

    def sweep(self, seconds: int, say: Callable[[str], None]) -> dict[int, int]:
        """Transfers a second, by client count."""
        with connect(self._url) as connection:
            [(room,)] = connection.execute(
                "SELECT current_setting('max_connections')::integer"
                " - current_setting('superuser_reserved_connections')::integer - count(*)"
                " FROM pg_stat_activity WHERE backend_type = 'client backend'"
            )
        rates: dict[int, int] = {}
        for clients in CLIENT_COUNTS:
            if rates and clients > room:
                break
            rates[clients] = round(self.run(clients, seconds))
            say(f"pgledger, {clients} at once: {rates[clients]:,} a second")
            if rates[clients] < max(rates.values()) * PAST_THE_PEAK:
                break
        return rates

    def run(self, clients: int, seconds: int) -> float:
        """Transfers a second, without the time to connect."""
        login = {name: str(value) for name, value in conninfo_to_dict(self._url).items()}
        secret = {"PGPASSWORD": login.pop("password")} if "password" in login else {}
        result = subprocess.run(
            [
                *(self._pgbench, "--no-vacuum", "--protocol=prepared", "--file=-"),
                *(f"--client={clients}", f"--jobs={min(clients, os.cpu_count() or 1)}"),
                *(f"--time={seconds}", f"--define=wallets={self._wallets}"),
                make_conninfo("", **login),
            ],
            input=_TRANSFER,
            env=os.environ | secret | {"LC_ALL": "C"},
            capture_output=True,
            text=True,
        )
        rate = re.search(r"^tps = ([\d.]+)", result.stdout, re.MULTILINE)
        if result.returncode or not rate or re.search("failed transactions: [1-9]", result.stdout):
            raise BenchmarkError(f"pgbench failed: {(result.stderr or result.stdout).strip()}")
        return float(rate[1])


def _require_installed_and_unused(connection: Connection) -> None:
    if not connection.execute(
        "SELECT FROM pg_proc WHERE proname = 'pgledger_create_transfer'"
    ).rowcount:
        raise BenchmarkError(
            f"pgledger is not installed in the database {connection.info.dbname}. From a checkout "
            "of github.com/pgr0ss/pgledger, load ulid-to-uuid.sql and uuid-to-ulid.sql (both in "
            "vendor/scoville-pgsql-ulid), and then pgledger.sql."
        )
    if connection.execute(
        "SELECT FROM pgledger_accounts WHERE name <> %s LIMIT 1", [NAME]
    ).rowcount:
        raise BenchmarkError(
            "This pgledger has accounts that the benchmark did not make. Name an unused one."
        )
