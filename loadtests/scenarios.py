"""The load commands' choices and defaults. On their own, so that `--help` imports nothing heavy."""

from enum import StrEnum
from pathlib import Path

# For each node with shards: enough for full batches, and too few for any to be refused.
CLIENTS_PER_NODE = 256
# Many systems let wrk have 1,024 files.
MAX_CONNECTIONS = 1_000
RATE, MAX_RATE = 200, 1_000_000
MAX_SECONDS = 7 * 86_400
WARM_UP_SECONDS = 2
P99_MS = 150
MAX_FAILURES = 0.001
OUT = Path("load-reports")


class Suite(StrEnum):
    STEADY = "steady"
    LUNCH_RUSH = "lunch-rush"
    PAYDAY = "payday"
    HOT_MERCHANT = "hot-merchant"
    HOT_WALLET = "hot-wallet"
    RETRY_STORM = "retry-storm"
    REBALANCE = "rebalance"
    SOAK = "soak"


class Scenario(StrEnum):
    """What `bolso load compare` can measure."""

    # Always runs, since every ratio is against it.
    EVEN = "even"
    PGLEDGER = "pgledger"
    ONE_WALLET = "one-wallet"
    COORDINATOR = "coordinator"
    COLD_CACHE = "cold-cache"
    LATENCY = "latency"
