"""Each way in which the ledger can differ from what clients were told is found."""

import secrets
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from loadtests.runs.answers import Answers
from loadtests.runs.protocol import Told
from sharding.connections import connect


@pytest.fixture
def story(plain_ledger):
    """A real purchase, a partial reversal of it, and a hold."""
    run = secrets.token_hex(6)
    sale = {"amount": 700, "mcc": "5812", "merchant_id": "bar"}

    def send(number, path, charged, held, **body):
        body |= {"external_id": f"{run}-{number}", "card_token": "load-3"}
        answer = plain_ledger.post(f"/v1/{path}", **body).json()
        return Told(body["external_id"], "posted", 3, answer["transaction_id"], charged, held)

    def faults(*told):
        answers = Answers(SimpleNamespace(run=run, company="load"))
        answers.add(told)
        with connect(plain_ledger.database.service_url) as ledger:
            books = answers.check(ledger, datetime(2020, 1, 1, tzinfo=UTC))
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
        ({"verdict": "unanswered", "transaction_id": None}, None),
        ({"verdict": "declined"}, "Answers that differ from the ledger"),
        ({"transaction_id": "txn_1"}, "Answers that differ from the ledger"),
        ({"charged": 701}, "Messages that moved the wrong money"),
        ({"held": 1}, "Messages that moved the wrong money"),
        ({"card": 4}, "Messages that moved the wrong money"),
        ({"verdict": "unanswered", "charged": 1}, "Messages that moved the wrong money"),
    ],
)
def test_an_answer_is_compared_with_its_event(story, change, fault):
    found = story.faults(replace(story.purchase, **change), *story.others)
    assert found == ([fault] if fault else [])


def test_what_only_one_side_has(story):
    assert story.faults(*story.others) == ["Messages in the ledger that no generator reported"]
    never_arrived = replace(story.purchase, external_id=f"{story.run}-9")
    told = [story.purchase, *story.others]
    assert story.faults(*told, never_arrived) == ["Answers that the ledger does not have"]
    assert story.faults(*told, replace(never_arrived, verdict="unanswered")) == []


def test_a_reversal_must_undo_all_of_its_purchase(story):
    reversal, hold = story.others
    found = story.faults(story.purchase, replace(reversal, charged=None), hold)
    assert found == ["Reversals that did not undo their purchase"]


def test_an_id_that_was_posted_twice(story):
    story.send(1, "refunds", -5, 0, amount=5, mcc="5812", merchant_id="bar")
    found = story.faults(story.purchase, *story.others)
    assert "Messages that the ledger has more than once" in found
