"""The chain can be checked from the stored rows alone, by the rule that the docs give."""

import json
from datetime import UTC, datetime
from hashlib import sha256

import pytest

from tests.app.cards.purchases.script import play


def canonical(row):
    row = {name: value for name, value in row.items() if value is not None and name != "hash"}
    for name in row.keys() & {"created_at", "expires_at"}:
        row[name] = (
            datetime.fromisoformat(row[name]).astimezone(UTC).isoformat().replace("+00:00", "Z")
        )
    return json.dumps(row, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()


@pytest.mark.both_engines
def test_each_hash_covers_its_whole_row_and_the_hash_before(api):
    holder = api.holder(meal=100)
    api.buy(holder.card, 5, merchant_name='Pão "d\'Açúcar" \\ 🥐')
    play(api, holder, "hold 40; capture 50; refund 60; buy 999 alone -> 51; blocked")
    rows = api.database.rows(
        "SELECT to_jsonb(e), hash FROM ledger_events e WHERE wallet_id = %s ORDER BY sequence",
        [holder.uuid],
    )
    previous = b""
    for row, stored in rows:
        previous = sha256(previous + canonical(row)).digest()
        assert previous == stored, row
    assert [row["sequence"] for row, _ in rows] == list(range(1, 10))
    last = api.database.value("SELECT last_hash FROM wallets WHERE wallet_id = %s", [holder.uuid])
    assert last == previous
