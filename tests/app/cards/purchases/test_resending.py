"""The steps of "Send again what may be lost" in docs/availability.md, after each possible loss."""

import pytest

from tests.app.cards.purchases.script import parse
from tests.support.client import new_id
from tests.support.memory import Memory

STORIES = [
    "buy 40; buy 500 alone; buy 30 alone; refund 10",
    "hold 30; increment 10; increment 500; increment 20; capture 55",
    "buy 30; increment 10 #b; increment 20; reverse @b; chargeback 5",
    "hold 30; increment 10; advise 45 held; reverse 5; capture 20 partly",
    "hold 200 partial; capture 140",
    "buy 100 alone; buy 30; increment 90 partial; refund 15",
    "reverse; buy 40; capture 9 alone",
]


def send_again(memory, sent):
    total, replaced = 0, {}
    for endpoint, fields, first in sent:
        approved = first.get("approved_amount")
        if endpoint == "reversals" and (named := fields["original_external_id"]) in replaced:
            fields = fields | {"original_external_id": "p", "amount": replaced[named]}
        if endpoint != "authorizations" or fields.get("advice"):
            total = fields["amount"] if fields.get("advice") else total
            assert memory.send(endpoint, "card", **fields).status_code == 201
        elif approved is None:
            continue
        elif "original_external_id" not in fields:
            if fields["external_id"] == "p":
                total, capture = approved, fields.get("capture", True)
            as_advice = fields | {"advice": True, "amount": approved}
            assert memory.send(endpoint, "card", **as_advice).status_code == 201
        else:
            total += approved
            if memory.send(endpoint, "card", **fields).json().get("approved_amount") != approved:
                replaced[fields["external_id"]] = approved
                advice = {"external_id": new_id(), "original_external_id": "p", "advice": True}
                answer = memory.send(endpoint, "card", amount=total, capture=capture, **advice)
                assert answer.status_code == 201


@pytest.mark.parametrize("since", ["nothing", "a block", "a credit"])
@pytest.mark.parametrize("story", STORIES)
def test_sending_again_restores_the_books(story, since):
    home, sent = Memory(meal=150), []
    for step in story.split("; "):
        endpoint, fields, *_ = parse(step, "p")
        sent.append((endpoint, fields, home.send(endpoint, "card", **fields).json()))
    home.give(None, meal=1_000 * (since == "a credit"))

    for survivors in range(len(sent) + 1):
        standby = Memory(meal=150)
        for endpoint, fields, _ in sent[:survivors]:
            standby.send(endpoint, "card", **fields)
        standby.give(None, meal=1_000 * (since == "a credit"))
        if since == "a block":
            standby.set_card("card", "blocked")
        send_again(standby, sent)
        assert standby.books() == home.books(), survivors
