"""What `bolso load compare` can measure. On its own, so that `--help` imports nothing heavy."""

from enum import StrEnum


class Scenario(StrEnum):
    # Always runs, since every ratio is against it.
    EVEN = "even"
    PGLEDGER = "pgledger"
    ONE_WALLET = "one-wallet"
    COORDINATOR = "coordinator"
    COLD_CACHE = "cold-cache"
    LATENCY = "latency"
