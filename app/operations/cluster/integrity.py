"""Verifies that a move or a split lost no data, while writes go on."""

import json
from collections import Counter
from typing import Any

from sharding.cluster.coordinator import Coordinator, DamageError, ShardGroup

# A commit refuses an event older than 5 seconds, so no new event can be older than this.
CUT_OFF_SECONDS = 10

# Rows are never deleted from these tables.
_TABLES = (
    *("wallets", "ledger_events", "requests", "funding_orders", "funding_pages"),
    *("card_directory", "card_copies", "employee_directory", "capture_directory"),
    "employer_directory",
)
_COUNTS = ", ".join(f"(SELECT count(*) FROM {{{name}}}) AS {name}" for name in _TABLES)
# This is one statement, so that it sees one snapshot of the shard.
_MEASURE = f"""
    SELECT {_COUNTS}, count(*) AS settled, coalesce(sum(hash_record_extended(e, 0)), 0) AS digest
    FROM {{ledger_events}} AS e WHERE created_at < {{cut_off}}
"""
# Finds a wallet that does not match its events. Its events may have been archived up to a
# balance snapshot that has a turnover.
_BROKEN = """
    SELECT wallet_id FROM {wallets} FULL JOIN (
        SELECT wallet_id, count(*) AS events, max(sequence) AS newest
        FROM {ledger_events} GROUP BY wallet_id
    ) AS history USING (wallet_id)
    WHERE NOT coalesce((version = events OR EXISTS (
        SELECT FROM {balance_snapshots} AS old
        WHERE old.wallet_id = {wallets}.wallet_id AND turnover IS NOT NULL
            AND old.version = {wallets}.version - coalesce(events, 0)
    )) AND (newest IS NULL OR version = newest AND EXISTS (
        SELECT FROM {ledger_events} AS last
        WHERE last.wallet_id = history.wallet_id AND sequence = newest AND created_at = updated_at
            AND hash = last_hash AND last.balances = {wallets}.balances)), false)
    LIMIT 1
"""

_LATEST = "SELECT wallet_id, version, last_hash FROM {wallets} WHERE updated_at >= {cut_off}"
# Events form a hash chain, so if a wallet's latest event matches, the earlier ones match too.
_ARRIVED = """
    SELECT count(*) FROM json_to_recordset({latest}) AS old (
        wallet_id uuid, version bigint, last_hash bytea)
    JOIN {ledger_events} AS e
        ON (e.wallet_id, e.sequence, e.hash) = (old.wallet_id, old.version, old.last_hash)
"""


class LedgerIntegrityCheck:
    def measure(self, coordinator: Coordinator, shards: list[ShardGroup]) -> dict[str, Any]:
        cut_off = coordinator.value(f"SELECT now() - interval '{CUT_OFF_SECONDS} s'").isoformat()
        return {"cut_off": cut_off, **_measure(coordinator, shards, cut_off)}

    def read_old_copy(
        self, coordinator: Coordinator, old_copy: ShardGroup, before: dict[str, Any]
    ) -> dict[str, Any]:
        return {"latest": coordinator.ask_shard(old_copy, _LATEST, cut_off=before["cut_off"])}

    def compare(
        self, coordinator: Coordinator, shards: list[ShardGroup], before: dict[str, Any]
    ) -> str:
        after = _measure(coordinator, shards, before["cut_off"])
        faults = [
            f"{name} had {before[name]} rows and has {after[name]}"
            for name in _TABLES
            # `before` may come from an earlier release, which measured fewer tables.
            if after[name] < before.get(name, 0)
        ]
        if (after["settled"], after["digest"]) != (before["settled"], before["digest"]):
            faults.append(f"the events before {before['cut_off']} are not the same")
        meanwhile = "The old copy could not be read, so writes made meanwhile are not compared"
        if (latest := before.get("latest")) is not None:
            found = [coordinator.ask_shard(s, _ARRIVED, latest=json.dumps(latest)) for s in shards]
            if missing := len(latest) - sum(rows[0]["count"] for rows in found):
                faults.append(f"{missing} wallets lack their last write to the old copy")
            meanwhile = f"The {len(latest):,} wallets written meanwhile have all of those writes"
        for shard in shards:
            for row in coordinator.ask_shard(shard, _BROKEN):
                faults.append(f"wallet wal_{row['wallet_id']} does not match its events")
        if faults:
            ids = ", ".join(str(shard.shard_id) for shard in shards)
            raise DamageError(f"Shard {ids} is damaged: {'; '.join(faults)}.")
        return (
            f"{after['wallets']:,} wallets match their {after['ledger_events']:,} events, "
            f"and the {after['settled']:,} older ones are unchanged. {meanwhile}"
        )


def _measure(coordinator: Coordinator, shards: list[ShardGroup], cut_off: str) -> Counter[str]:
    totals: Counter[str] = Counter()
    for shard in shards:
        totals.update(coordinator.ask_shard(shard, _MEASURE, cut_off=cut_off)[0])
    return totals
