from datetime import UTC, datetime, timedelta

import pytest

from tests.app.events.consumers import assert_gets_everything, first_arrivals, whole_history
from tests.support.client import expect


@pytest.mark.both_engines
def test_a_new_consumer_gets_history_that_left_the_outbox(ledger, receiver, topic):
    holder, _ = ledger.spenders(2)
    # More than one delivery holds.
    for _ in range(210):
        expect(ledger.buy(holder.card, 1), 201)
    ledger.database.rows("DELETE FROM outbox")

    done = ledger.events("replay", "--json", **receiver.settings)
    assert (done["events"], done["wallets"], done["late_starts"]) == (217, 3, [])
    assert first_arrivals(receiver.events()) == whole_history(ledger.database)
    ledger.events("replay", "--sink=kafka", **receiver.settings, **topic.settings)
    assert_gets_everything(ledger.database, topic.events)
    assert len(receiver.tried) == 217
    assert ledger.database.rows("TABLE sinks") == []


def test_a_replay_can_be_narrowed_and_says_where_history_starts(plain_ledger, receiver):
    ledger = plain_ledger
    holder, _ = ledger.spenders(2)
    expect(ledger.buy(holder.card, 1), 201)
    tomorrow = f"{datetime.now(UTC) + timedelta(days=1):%Y-%m-%dT%H:%M:%SZ}"
    # What archiving leaves: the first two events are gone. The last is from tomorrow.
    ledger.database.rows(
        "INSERT INTO archived_months VALUES ('2020-01-01', '2020-02-01', now(), 2, '', '');"
        "SET session_replication_role = replica;"
        f"DELETE FROM ledger_events WHERE wallet_id = '{holder.uuid}' AND sequence < 3;"
        f"UPDATE ledger_events SET created_at = '{tomorrow}' WHERE type = 'purchase';"
        f"UPDATE wallets SET updated_at = '{tomorrow}' WHERE wallet_id = '{holder.uuid}'"
    )

    def replay(*options):
        receiver.taken.clear()
        done = ledger.events("replay", "--json", *options, **receiver.settings)
        return first_arrivals(receiver.events()), done["late_starts"]

    late = [{"wallet_id": holder.wallet, "sequence": 3}]
    assert replay(f"--wallet={holder.wallet}") == ({holder.uuid: [3, 4]}, late)
    assert replay("--since=2020-01-01T00:00:00-03:00")[1] == late
    assert replay(f"--since={tomorrow}") == ({holder.uuid: [4]}, [])
    first, *rest = sorted(whole_history(ledger.database))
    assert sorted(replay(f"--after=wal_{first}")[0]) == rest
    assert f"{holder.wallet} starts at sequence 3" in ledger.events("replay", **receiver.settings)

    receiver.answer = lambda event: 400 if event["data"]["sequence"] == 3 else 200
    receiver.tried.clear()
    said = ledger.refusal("replay", f"--wallet={holder.wallet}", **receiver.settings)
    assert "_3: HTTP 400" in said
    assert first_arrivals(receiver.tried) == {holder.uuid: [3]}
