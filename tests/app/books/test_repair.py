"""Each test takes back the latest writes of some wallets, as the promotion of a late standby does.

tests/loadtests/test_failover.py loses them for real.
"""

import json
from collections import Counter
from datetime import timedelta

import pytest
from psycopg import sql

from app.cards.ids import CARD
from app.ledger.wallet import BOOKS_WALLET
from app.merchants.settlement.ids import MERCHANT
from tests.support.client import Holder, expect, new_id
from tests.support.deployment import eventually

pytestmark = [pytest.mark.drill, pytest.mark.both_engines]

KEYS = {
    **dict.fromkeys(("wallets", "ledger_events", "requests", "outbox"), "wallet_id"),
    **dict.fromkeys(("funding_orders", "funding_pages", "balance_snapshots"), "wallet_id"),
    "employer_directory": "wallet_id",
    "employee_directory": "employer_id",
    "card_directory": "card_ref",
}


def checkpoint(office, key=None):
    """Returns a function that puts back the key's rows as they are now. With none, `payouts`."""
    uuid = str(key)[-36:]
    places = {t: f"{c} = '{uuid}'" for t, c in KEYS.items()} if key else {"payouts": "true"}
    statements = []
    for table, where in places.items():
        statements.append(f"DELETE FROM {table} WHERE {where}")
        if rows := office.database.value(f"SELECT json_agg(t)::text FROM {table} t WHERE {where}"):
            source = f"json_populate_recordset(NULL::{table}, {sql.quote(rows)})"
            statements.append(f"INSERT INTO {table} SELECT * FROM {source}")
    return lambda: office.tamper(*statements)


def repaired(office):
    """The kinds that a repair mends. Verify fails before it, and history only grows."""
    history = "SELECT wallet_id, sequence, hash FROM ledger_events"
    before = set(office.database.rows(history))
    assert "Run `bolso repair`" in office.fails("verify")
    done = office.bolso("repair", "--yes")
    assert before < set(office.database.rows(history))
    assert office.bolso("verify", "--deep")["damage"] == []
    return Counter(found["kind"] for found in done["repaired"])


def shared_accounts(office):
    accounts = expect(office.get("/v1/reports/trial-balance"), 200)["accounts"]
    shared = ("in_transit", "unrecovered")
    return {
        a["account"]: a["balance"]
        for a in accounts
        if a["balance"] and a["account"].startswith(shared)
    }


def prefunded(office, employer):
    query = "SELECT balances -> 'employer:prefunded' FROM wallets WHERE wallet_id = %s"
    return office.database.value(query, [employer[4:]]) or 0


def fund(office, holder, name):
    items = [{"wallet_id": holder.wallet, "pocket": "meal", "amount": 700}]
    office.completed(holder.employer, expect(office.order(holder.employer, items, name), 202)["id"])


def reverse_credit(office, holder):
    [line] = office.get(f"/v1/wallets/{holder.wallet}/statement", pocket="meal").json()["data"]
    path = f"/v1/transactions/{line['transaction_id']}/reversal"
    expect(office.post(path, external_id="undo", reason="Left the company"), 201)


def test_funding_that_lost_either_side(office):
    worker = office.worker()
    holders = [office.holder(office.employer(1_000)) for _ in range(5)]
    uncredited, orphan, unreversed, unreturned, wiped = holders
    unpaid = office.holder()
    losses = [checkpoint(office, key) for key in (uncredited.wallet, wiped.wallet)]
    losses += [checkpoint(office, key) for key in (orphan.employer, unpaid.employer)]
    office.deposit(unpaid.employer, 700)
    for holder in (*holders, unpaid):
        fund(office, holder, "may")
    expect(office.buy(unreversed.card, 0), 201)
    losses += [checkpoint(office, key) for key in (unreversed.wallet, unreturned.employer)]
    for holder in (unreversed, unreturned, wiped):
        reverse_credit(office, holder)
    office.stop(worker)
    for lose in losses:
        lose()
    expect(office.buy(unreversed.card, 200), 201)
    office.clock.next_day()
    assert "is not closed" in office.fails("close-day")

    events = office.database.value("SELECT count(*) FROM ledger_events")
    assert len(office.bolso("repair", "--dry-run")["left"]) == 6
    assert "add --yes" in office.fails("repair")
    assert office.database.value("SELECT count(*) FROM ledger_events") == events
    assert repaired(office) == {
        "credits_lost": 2,
        "order_lost": 2,
        "reversal_lost": 2,
        "return_lost": 1,
    }
    assert [office.balances(h).get("meal", 0) for h in holders] == [700, 700, 0, 0, 0]
    assert office.balances(unreversed, "owed") == {"meal": 200}
    assert [prefunded(office, h.employer) for h in holders] == [300, 300, 1_000, 1_000, 1_000]
    assert shared_accounts(office) == {"unrecovered": -700}

    # The employers send again what they lost. Nobody is credited or charged twice.
    office.deposit(unpaid.employer, 700)
    worker = office.worker()
    fund(office, orphan, "may")
    office.stop(worker)
    assert [found["kind"] for found in office.bolso("repair", "--yes")["repaired"]] == [
        "advance_unpaid"
    ]
    assert [prefunded(office, h.employer) for h in (orphan, unpaid)] == [300, 0]
    assert office.balances(orphan) == {"meal": 700}
    assert shared_accounts(office) == {}
    office.clock.next_day()
    office.bolso("close-day")
    assert office.database.value("SELECT count(*) FROM closed_days") == 2
    assert office.bolso("repair") == {"dry_run": False, "repaired": [], "left": []}


def test_a_lost_order_can_wait_for_its_lost_deposit(office):
    employer = office.employer(200)
    paid, unpaid = office.holder(employer), office.holder(employer)
    items = [{"wallet_id": h.wallet, "pocket": "meal", "amount": 500} for h in (paid, unpaid)]
    losses = [checkpoint(office, key) for key in (employer, unpaid.wallet)]

    def deposit_and_order():
        office.deposit(employer, 800)
        worker = office.worker()
        office.completed(employer, expect(office.order(employer, items, "may"), 202)["id"])
        office.stop(worker)

    deposit_and_order()
    for lose in losses:
        lose()
    assert repaired(office) == {"order_lost": 1}
    assert shared_accounts(office) == {"unrecovered": -300}
    assert expect(office.order(employer, items, "may"), 422)["code"] == "insufficient_funds"
    deposit_and_order()
    assert [office.balances(h) for h in (paid, unpaid)] == [{"meal": 500}] * 2
    assert (prefunded(office, employer), shared_accounts(office)) == (0, {})
    assert office.bolso("verify", "--deep")["damage"] == []


def settle(office):
    until = office.clock.now()
    office.clock.set(until + timedelta(minutes=1))
    return office.settle(until)


def test_a_worker_that_starts_before_the_repair_pays_no_merchant_twice(office):
    holder = office.give(office.holder(), meal=10_000)
    lose = checkpoint(office, MERCHANT.derive("shop"))
    expect(office.buy(holder.card, 1_000), 201)
    worker = office.worker()
    settle(office)
    office.stop(worker)
    lose()
    expect(office.buy(holder.card, 50), 201)
    office.worker()
    assert settle(office)["gross"] == 0
    assert repaired(office) == {"settlement_lost": 1}
    assert settle(office)["gross"] == 50
    assert office.payable("shop") == 0


def test_settlements_that_lost_any_side(office):
    def payout_file(run):
        path = f"/v1/settlements/{run['id']}/payouts"
        eventually(lambda: office.get(path).is_success)
        return office.get(path).text

    holder, other = (office.give(office.holder(), meal=10_000) for _ in range(2))
    losses = [checkpoint(office, key) for key in (other.wallet, MERCHANT.derive("shop"))]
    expect(office.buy(holder.card, 1_000), 201)
    expect(office.buy(other.card, 300, merchant_id="bar", external_id="lost"), 201)
    worker = office.worker()
    settle(office)
    office.stop(worker)
    for lose in losses:
        lose()
    office.clock.next_day()
    assert repaired(office) == {"settlement_lost": 1, "purchases_lost": 1}
    assert [office.payable(name) for name in ("shop", "bar")] == [0, -300]
    office.bolso("close-day")

    expect(office.buy(other.card, 300, merchant_id="bar", external_id="lost"), 201)
    expect(office.buy(holder.card, 50), 201)
    losses = [checkpoint(office), checkpoint(office, BOOKS_WALLET)]
    worker = office.worker()
    second = settle(office)
    assert (second["merchants"], second["gross"]) == (1, 50)
    sent = payout_file(second)
    office.stop(worker)
    for lose in losses:
        lose()
    assert repaired(office) == {"payout_lost": 1, "run_lost": 1}
    worker = office.worker()
    assert payout_file(second) == sent
    office.stop(worker)
    office.clock.next_day()
    office.bolso("close-day")
    assert office.bolso("verify")["damage"] == []


def test_directories_that_lost_either_side(office):
    def register(holder, card):
        expect(office.post(f"/v1/wallets/{holder.wallet}/cards", card_token=card), 201)

    employer, forgetful = office.employer(), office.employer()
    holder, rival = (office.give(office.holder(employer), meal=100) for _ in range(2))
    unlisted, used, taken, unregistered = (new_id() for _ in range(4))
    losses = [checkpoint(office, CARD.derive(card)) for card in (unlisted, used, taken)]
    for card in (unlisted, used, taken):
        register(holder, card)
    losses += [checkpoint(office, key) for key in (holder.wallet, forgetful)]
    register(holder, unregistered)
    waiting, as_employer = new_id(), office.deployment.token("employer", employer_id=employer)
    expect(office.post(f"/v1/wallets/{holder.wallet}/cards", as_employer, card_token=waiting), 201)
    person = {"external_id": "7", "employer_id": forgetful, "name": "Titular", "cpf": holder.cpf}
    forgotten = expect(office.post("/v1/wallets", **person), 201)["id"]
    unopened = office.holder(employer)
    for lose in losses:
        lose()
    office.tamper(*(f"DELETE FROM {t} WHERE wallet_id = '{unopened.uuid}'" for t in list(KEYS)[:4]))
    expect(office.buy(used, 1), 422)
    register(rival, taken)

    found = json.loads(office.deployment.run("verify", "--json").stdout)
    assert (len(found["damage"]), len(found["unfinished"])) == (6, 4)
    assert repaired(office) == {
        "card_lost": 3,
        "card_copy_wrong": 2,
        "card_unregistered": 3,
        "employee_lost": 1,
        "wallet_unopened": 1,
    }
    copies = "SELECT wallet_id::text FROM card_copies WHERE card_ref = %s"
    assert office.database.rows(copies, [CARD.derive(taken)]) == [(str(rival.uuid),)]
    for card in (unlisted, used, taken, unregistered):
        expect(office.buy(card, 10), 201)
    assert office.get(f"/v1/cards/{waiting}").json()["status"] == "inactive"
    assert [office.balances(h) for h in (holder, rival)] == [{"meal": 70}, {"meal": 90}]
    expect(office.buy(office.give(unopened, meal=5).card, 5), 201)
    assert expect(office.post("/v1/wallets", **person), 201)["id"] == forgotten
    office.worker()
    office.fund(Holder(forgetful, forgotten, "", ""), meal=1)
    assert office.bolso("verify")["unfinished"] == []


def test_a_node_that_lost_a_change_of_the_program_is_named(deploy, citus_servers):
    deployment = deploy(citus_servers)
    shard = "SELECT 'programs_' || get_shard_id_for_distribution_column('programs')"
    deployment.database.rows(
        "SET citus.enable_manual_changes_to_shards = on;"
        f"INSERT INTO {deployment.database.value(shard)} VALUES (2, now(), 'admin', '{{}}')"
    )
    done = deployment.run("repair", "--yes")
    assert done.returncode == 1
    assert "The coordinator has program version 2" in done.stdout


def test_a_deposit_whose_claim_on_its_reference_was_lost(office):
    def deposit(employer, reference):
        body = {"external_id": new_id(), "amount": 5, "bank_reference": reference}
        return office.post(f"/v1/employers/{employer}/deposits", **body)

    first, second, lose = office.employer(), office.employer(), checkpoint(office, BOOKS_WALLET)
    expect(deposit(first, "kept"), 201)
    twice = expect(deposit(first, "twice"), 201)["transaction_id"]
    lose()
    expect(deposit(second, "twice"), 201)
    office.fails("repair", "--yes")
    expect(deposit(second, "kept"), 409)
    expect(office.post(f"/v1/transactions/{twice}/reversal", external_id="r", reason="Twice"), 201)
    assert office.bolso("verify", "--deep")["damage"] == []
