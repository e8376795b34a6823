"""Each way in which the ledger can differ from what clients were told is found."""

import secrets
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from loadtests.runs.messages import Receipt
from loadtests.runs.receipts import Receipts
from sharding.connections import connect


@pytest.fixture
def messages(plain_ledger):
    """A real purchase, a partial reversal of it, and a hold."""
    run = secrets.token_hex(6)
    sale = {"amount": 700, "mcc": "5812", "merchant_id": "bar"}

    def send(number, path, charged, held, **body):
        body |= {"external_id": f"{run}-{number}", "card_token": "load-3"}
        answer = plain_ledger.post(f"/v1/{path}", **body).json()
        return Receipt(body["external_id"], "posted", 3, answer["transaction_id"], charged, held)

    def faults(*told):
        receipts = Receipts(run, "load")
        receipts.add(told)
        with connect(plain_ledger.database.service_url) as ledger:
            books = receipts.check(ledger, datetime(2020, 1, 1, tzinfo=UTC))
        return [fault.partition(":")[0] for fault in books.faults]

    return SimpleNamespace(
        run=run,
        faults=faults,
        send=send,
        purchase=send(1, "authorizations", 700, 0, **sale),
        others=[
            send(2, "reversals", -200, 0, original_external_id=f"{run}-1", amount=200),
            send(3, "authorizations", 0, 700, **sale, capture=False),
        ],
    )


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({}, None),
        ({"status": "unanswered", "transaction_id": None}, None),
        ({"status": "declined"}, "Answers that differ from the ledger"),
        ({"transaction_id": "txn_1"}, "Answers that differ from the ledger"),
        ({"charged": 701}, "Messages that moved the wrong money"),
        ({"held": 1}, "Messages that moved the wrong money"),
        ({"card": 4}, "Messages that moved the wrong money"),
        ({"status": "unanswered", "charged": 1}, "Messages that moved the wrong money"),
    ],
)
def test_an_answer_is_compared_with_its_event(messages, change, fault):
    found = messages.faults(replace(messages.purchase, **change), *messages.others)
    assert found == ([fault] if fault else [])


def test_what_only_one_side_has(messages):
    assert messages.faults(*messages.others) == [
        "Messages in the ledger that no generator reported"
    ]
    never_arrived = replace(messages.purchase, external_id=f"{messages.run}-9")
    told = [messages.purchase, *messages.others]
    assert messages.faults(*told, never_arrived) == ["Answers that the ledger does not have"]
    assert messages.faults(*told, replace(never_arrived, status="unanswered")) == []


def test_a_reversal_must_undo_all_of_its_purchase(messages):
    reversal, hold = messages.others
    found = messages.faults(messages.purchase, replace(reversal, charged=None), hold)
    assert found == ["Reversals that did not undo their purchase"]


def test_an_id_that_was_posted_twice(messages):
    messages.send(1, "refunds", -5, 0, amount=5, mcc="5812", merchant_id="bar")
    found = messages.faults(messages.purchase, *messages.others)
    assert "Messages that the ledger has more than once" in found
