import base64
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone
from functools import cache
from uuid import uuid4

import pytest

from tests.support.client import every_row, expect, faulty_fields, new_id


@cache
def _history(api):
    holder = api.holder(meal=1_000)
    api.fund(holder, free=500)
    expect(api.buy(holder.card, 300, external_id="lunch", merchant_name="Cantina"), 201)
    expect(api.buy(holder.card, 9_000, external_id="feast"), 422)
    expect(api.buy(holder.card, 800, external_id="dinner"), 201)
    expect(api.set_card(holder.card, "blocked"), 200)
    return holder


@pytest.fixture
def path(api):
    """Of a wallet with eight events, which no test adds to."""
    return f"/v1/wallets/{_history(api).wallet}"


@pytest.fixture
def events(api, path):
    return expect(api.get(f"{path}/events"), 200)["data"]


def amounts(api, path, **query):
    return [line["amount"] for line in every_row(api, f"{path}/statement", limit=2, **query)]


def test_balances_show_every_pocket(api, path):
    balances = expect(api.get(f"{path}/balances"), 200)
    empty = {"available": 0, "held": 0, "owed": 0}
    assert (balances["wallet_id"], balances["version"]) == (_history(api).wallet, 8)
    assert balances["pockets"] == {
        **dict.fromkeys(["meal", "food", "mobility", "health"], empty),
        "free": empty | {"available": 400},
    }
    named = api.get("/v1/program").json()["pockets"]
    assert balances["pocket_names"] == {one["pocket"]: one["name"] for one in named}


@pytest.mark.both_engines
def test_balances_at_an_instant_count_the_events_up_to_it(api, path, events):
    def at(instant):
        balances = expect(api.get(f"{path}/balances", at=instant), 200)
        return balances["version"], *(balances["pockets"][p]["available"] for p in ("meal", "free"))

    lunch = datetime.fromisoformat(events[4]["created_at"])
    assert at((lunch - timedelta(microseconds=1)).isoformat()) == (4, 1_000, 500)
    for hours in (0, -3, 9, 23):
        assert at(lunch.astimezone(timezone(timedelta(hours=hours))).isoformat()) == (5, 700, 500)
    assert at("0001-01-01T00:00:00+23:59") == (0, 0, 0)
    assert at("9999-12-31T23:59:59-23:59") == (8, 0, 400)
    unescaped_plus = api.request("GET", f"{path}/balances?at=2001-01-01T00:00:00+03:00")
    assert expect(unescaped_plus, 200)["version"] == 0


@pytest.mark.both_engines
@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({}, [-800, -300, 500, 1_000]),
        ({"pocket": "meal"}, [-700, -300, 1_000]),
        ({"pocket": "free"}, [-100, 500]),
        ({"pocket": "food"}, []),
        ({"type": "funding"}, [500, 1_000]),
        ({"type": "purchase", "pocket": "free"}, [-100]),
        ({"type": "refund"}, []),
    ],
)
def test_the_statement_shows_what_moved_money_newest_first(api, path, query, expected):
    assert amounts(api, path, **query) == expected


def test_a_period_includes_its_start_and_not_its_end(api, path, events):
    lunch, dinner = events[4]["created_at"], events[6]["created_at"]
    assert amounts(api, path, **{"from": lunch}) == [-800, -300]
    assert amounts(api, path, to=lunch) == [500, 1_000]
    assert amounts(api, path, **{"from": lunch, "to": dinner}) == [-300]


def cursor(content):
    return base64.urlsafe_b64encode(content).decode()


@pytest.mark.parametrize(
    ("read", "name", "value"),
    [
        ("balances", "at", "2027-01-03T12:00:00"),
        ("balances", "at", "2027-01-03"),
        ("balances", "at", "20270103"),
        ("statement", "from", "yesterday"),
        ("statement", "type", "decline"),
        ("statement", "pocket", "meal:held"),
        ("statement", "limit", 0),
        ("statement", "limit", 1_001),
        ("statement", "cursor", "é"),
        ("statement", "cursor", cursor(b'"text"')),
        ("statement", "cursor", cursor(b"9" * 30)),
        ("events", "cursor", cursor(b"[" * 2_000)),
        ("events", "after", -1),
        ("events", "after", 10**19),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_faulty_parameter_is_named(api, path, read, name, value):
    assert faulty_fields(api.get(f"{path}/{read}", **{name: value})) == [name]


def test_the_feed_has_everything_oldest_first_and_says_why_a_purchase_was_declined(
    api, path, events
):
    assert [(event["sequence"], event["type"], event["reason"]) for event in events] == [
        (1, "wallet_opened", None),
        (2, "card_registered", None),
        (3, "funding", None),
        (4, "funding", None),
        (5, "purchase", None),
        (6, "decline", "insufficient_funds"),
        (7, "purchase", None),
        (8, "card_status_changed", None),
    ]
    assert (events[5]["external_id"], events[5]["amount"], events[5]["legs"]) == (
        "feast",
        9_000,
        [],
    )
    assert list(every_row(api, f"{path}/events", after=3, limit=2)) == events[3:]
    assert api.get(f"{path}/events", after=8).json() == {"data": [], "next_cursor": None}


@pytest.mark.both_engines
def test_a_statement_line_leads_to_its_transaction(api, path):
    line = api.get(f"{path}/statement").json()["data"][0]
    transaction = expect(api.get(f"/v1/transactions/{line['transaction_id']}"), 200)
    assert transaction["legs"] == [
        {"account": "pocket:meal:available", "side": "debit", "amount": 700},
        {"account": "pocket:free:available", "side": "debit", "amount": 100},
        {"account": "merchant:shop:payable", "side": "credit", "amount": 800},
    ]
    assert (transaction["actor"], transaction["external_id"]) == ("test-admin", "dinner")
    query = "SELECT hash, created_at FROM ledger_events WHERE wallet_id = %s AND sequence = 7"
    stored = bytes.fromhex(transaction["hash"]), datetime.fromisoformat(line["created_at"])
    assert api.database.rows(query, [_history(api).uuid]) == [stored]


def test_what_does_not_exist_is_not_found(api):
    holder = _history(api)
    for wallet in (f"wal_{uuid4()}", holder.employer.replace("emp_", "wal_"), holder.uuid):
        for read in ("", "/balances", "/statement", "/events"):
            expect(api.get(f"/v1/wallets/{wallet}{read}"), 404)
    for sequence in ("0", "9", "9" * 18, "9" * 19, "x"):
        expect(api.get(f"/v1/transactions/txn_{holder.uuid.replace('-', '')}_{sequence}"), 404)


def test_pages_never_skip_or_repeat_while_writes_go_on(api):
    holder, done = api.give(api.holder(), meal=10**6), threading.Event()
    path = f"/v1/wallets/{holder.wallet}"
    for _ in range(12):
        api.buy(holder.card, 1)

    def keep_buying():
        while not done.is_set():
            expect(api.buy(holder.card, 1), 201)

    with ThreadPoolExecutor() as threads:
        buyer = threads.submit(keep_buying)
        try:
            lines, feed = [], []
            for line in every_row(api, f"{path}/statement", limit=3):
                lines.append(line["sequence"])
                expect(api.buy(holder.card, 1), 201)
                new = api.get(f"{path}/events", after=feed[-1] if feed else 0).json()["data"]
                feed += [event["sequence"] for event in new]
        finally:
            done.set()
    buyer.result()
    assert lines == list(range(lines[0], 2, -1))
    assert feed == list(range(1, feed[-1] + 1))
    assert feed[-1] > lines[0] >= 15


@pytest.mark.both_engines
def test_a_cardholder_sees_only_the_effect_on_their_pockets(api):
    holder, staff = api.holder(meal=1_000), api.deployment.token("admin", "staff-member")
    legs = [
        {"account": "corrections", "side": "debit", "amount": 900},
        {"account": "fees", "side": "credit", "amount": 600},
        {"account": "pocket:meal:available", "side": "credit", "amount": 300},
    ]
    note, wallet = {"external_id": new_id(), "reason": "staff-note"}, f"/v1/wallets/{holder.wallet}"
    adjusted = expect(api.post(f"{wallet}/adjustments", staff, legs=legs, **note), 201)
    path = f"/v1/transactions/{adjusted['transaction_id']}"
    expect(api.post(f"{path}/reversal", staff, **note), 201)
    expect(api.buy(holder.card, 100, capture=False, external_id="held"), 201)
    expect(api.send("captures", holder.card, original_external_id="held", amount=100), 201)
    expect(api.buy(holder.card, 5_000), 422)

    own = api.deployment.token("cardholder", wallet_id=holder.wallet)
    answers = [api.get(where, own) for where in (path, f"{wallet}/events", f"{wallet}/statement")]
    for hidden in ("staff-", "test-admin", "corrections", "fees", "payable", "transit", "position"):
        assert not any(hidden in answer.text for answer in answers), hidden
    single, feed, _ = (expect(answer, 200) for answer in answers)
    *_, adjustment, reversal, _, _, decline = feed["data"]
    assert single == adjustment
    assert (single["amount"], single["legs"], single["correlation_id"]) == (300, legs[2:], None)
    assert (reversal["amount"], reversal["details"]) == (
        300,
        {"reverses": single["transaction_id"]},
    )
    assert (decline["amount"], decline["reason"]) == (5_000, "insufficient_funds")
    whole = api.get(path, api.deployment.token("auditor")).json()
    assert (whole["reason"], whole["actor"], whole["legs"]) == ("staff-note", "staff-member", legs)
