import json
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from uuid import UUID

import msgspec
import pytest

from app.books import history
from app.books.verify.checking import check_range
from app.ledger.events import Event as LedgerEvent
from sharding.connections import connect
from tests.app.books.scenes import every_kind_of_event
from tests.support.client import expect
from tests.support.deployment import eventually
from tests.support.tiers import citus_in_drills


def damage(office, *options):
    done = office.deployment.run("verify", "--json", *options)
    found = json.loads(done.stdout)["damage"]
    assert done.returncode == bool(found), done.stderr
    return {(d["part"], d["wallet_id"], d["sequence"]) for d in found}


@pytest.mark.both_engines
@pytest.mark.drill
def test_no_false_alarm_while_wallets_change(office):
    office.worker()
    every_kind_of_event(office)
    expect(office.set_program(fraud={}), 200)
    holders, stop = [office.give(office.holder(), meal=10**6) for _ in range(4)], Event()

    def spend(holder):
        while not stop.is_set():
            expect(office.buy(holder.card, 1), 201)

    with ThreadPoolExecutor() as threads, connect(office.database.service_url) as link:
        spending, sizes = [threads.submit(spend, holder) for holder in holders], set()
        try:
            while len(sizes) < 25:
                with history.long_transaction(link):
                    found = list(check_range(link, history.wallet_ranges(1)[0], None, deep=True))
                assert [checked.damage for checked in found if checked.damage] == []
                sizes.add(sum(checked.events for checked in found))
                assert [future.exception() for future in spending if future.done()] == []
            assert damage(office, "--deep") == set()
        finally:
            stop.set()
    assert office.database.rows("SELECT faults FROM verifications") == [(0,)]


@citus_in_drills
def test_damaged_history_is_named_and_never_rebuilt(office):
    holders = [office.give(office.holder(), meal=100) for _ in range(5)]
    for holder in holders:
        for _ in range(3):
            expect(office.buy(holder.card, 10), 201)
    own = [f"wallet_id = '{holder.uuid}' AND sequence" for holder in holders]
    office.tamper(
        f"UPDATE ledger_events SET leg_amounts = '{{9,-9}}' WHERE {own[0]} = 4",
        f"DELETE FROM ledger_events WHERE {own[1]} = 5",
        f"DELETE FROM ledger_events WHERE {own[2]} = 6",
        f"UPDATE ledger_events SET actor = 'someone' WHERE {own[3]} = 1",
    )
    places = zip(holders, (4, 5, 6, 1), strict=False)
    expected = {("history", holder.wallet, sequence) for holder, sequence in places}
    assert damage(office) == expected
    assert f"{holders[1].wallet}, event 5: The event is missing" in office.fails("verify")
    assert damage(office, f"--wallet={holders[4].wallet}") == set()
    before = office.database.rows("SELECT * FROM wallets ORDER BY wallet_id")
    assert "only a backup" in office.fails("rebuild")
    assert office.database.rows("SELECT * FROM wallets ORDER BY wallet_id") == before


@pytest.mark.both_engines
def test_rebuild_restores_every_projection(office):
    worker = office.worker()
    holder = every_kind_of_event(office)
    office.settle(office.clock.now())
    lost = office.give(office.holder(), meal=5)
    office.stop(worker)
    office.clock.next_day()
    office.bolso("close-day")
    tables = ("wallets", "requests", "closed_totals")

    def projections():
        query = "SELECT to_jsonb(t) FROM {} AS t ORDER BY 1"
        return [office.database.rows(query.format(table)) for table in tables]

    before = projections()
    office.tamper(
        """UPDATE wallets SET balances = '{"meal": 1}', cards = '{}', spending = '[]',"""
        f" suspense = NULL WHERE wallet_id = '{holder.uuid}'",
        f"DELETE FROM wallets WHERE wallet_id = '{lost.uuid}'",
        "UPDATE requests SET position = '{}', due_at = NULL WHERE position IS NOT NULL",
        "UPDATE closed_totals SET credits = credits + 1",
    )
    assert {(part, wallet) for part, wallet, _ in damage(office)} == {
        ("wallet", holder.wallet),
        ("wallet", lost.wallet),
        ("totals", None),
    }
    damaged = projections()
    assert office.bolso("rebuild", "--dry-run")["rebuilt"]
    assert projections() == damaged
    assert office.bolso("rebuild")["damage"] == []
    assert projections() == before

    # A purchase that is decided from a wrong balance keeps that balance in its event.
    office.tamper(
        f"""UPDATE wallets SET balances = '{{"meal": 9}}' WHERE wallet_id = '{lost.uuid}'"""
    )
    expect(office.buy(lost.card, 2), 201)
    assert damage(office) == {("wallet", lost.wallet, 4)}
    office.bolso("rebuild", f"--wallet={lost.wallet}")
    assert office.balances(lost) == {"meal": 3}
    assert damage(office, "--deep") == set()

    office.tamper("DELETE FROM requests WHERE external_id = 'undo'")
    assert [part for part, *_ in damage(office, "--deep")] == ["answer"]


@citus_in_drills
def test_a_kept_digest_exposes_a_history_that_was_rewritten_with_care(office):
    holder = office.give(office.holder(), meal=100)
    expect(office.buy(holder.card, 10, merchant_name="Real"), 201)
    office.clock.next_day()
    [closed] = office.bolso("close-day")
    kept = f"--digest={closed['digest']}"
    assert damage(office, kept) == set()

    query = "SELECT to_json(e)::text FROM ledger_events AS e WHERE wallet_id = %s ORDER BY sequence"
    *_, (previous,), (last,) = office.database.rows(query, [UUID(holder.uuid)])
    event = msgspec.json.decode(last, type=LedgerEvent)
    event.merchant_name = "Forged"
    forged = event.chain_to(json.loads(previous)["hash"])
    office.tamper(
        f"UPDATE ledger_events SET merchant_name = 'Forged', hash = '{forged}'"
        " WHERE merchant_name = 'Real'",
        f"UPDATE wallets SET last_hash = '{forged}' WHERE wallet_id = '{holder.uuid}'",
    )
    assert "is not as it was closed" in office.fails("verify")
    office.tamper(*(f"DELETE FROM {t}" for t in ("closed_days", "day_totals", "closed_totals")))
    office.bolso("close-day")
    assert damage(office) == set()
    assert "does not lead to the digest" in office.fails("verify", kept)


@citus_in_drills
def test_snapshots_come_after_100_events_or_a_day_and_only_of_sound_wallets(office):
    busy, quiet, broken = (office.give(office.holder(), meal=1_000) for _ in range(3))
    for holder in (busy, broken):
        for _ in range(97):
            expect(office.buy(holder.card, 1), 201)
    office.tamper(f"UPDATE wallets SET balances = '{{}}' WHERE wallet_id = '{broken.uuid}'")

    def snapshots():
        query = "SELECT 'wal_' || wallet_id, version, balances FROM balance_snapshots"
        return {
            wallet: rest
            for wallet, *rest in office.database.rows(f"{query} WHERE kind = 'employee'")
        }

    worker = office.worker()
    assert eventually(snapshots) == {busy.wallet: [100, {"meal": 903}]}
    eventually(lambda: broken.uuid in worker.log.read_text())
    office.stop(worker)
    expect(office.buy(busy.card, 1), 201)
    office.clock.next_day(2)
    worker = office.worker()
    expected = {busy.wallet: [101, {"meal": 902}], quiet.wallet: [3, {"meal": 1_000}]}
    eventually(lambda: snapshots() == expected)
    office.stop(worker)

    office.tamper(f"UPDATE balance_snapshots SET balances = '{{}}' WHERE wallet_id = '{busy.uuid}'")
    office.tamper(f"UPDATE balance_snapshots SET version = 30 WHERE wallet_id = '{quiet.uuid}'")
    assert damage(office) == {
        ("snapshot", busy.wallet, 101),
        ("snapshot", quiet.wallet, 3),
        ("wallet", broken.wallet, 100),
    }
    office.bolso("rebuild")
    assert damage(office) == set()
