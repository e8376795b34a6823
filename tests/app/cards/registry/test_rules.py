from itertools import product
from uuid import UUID

import pytest

from app.cards.ids import CARD
from app.cards.registry.rules import ListCards, ShowCard, changed
from app.ledger.wallet import CardStatus, Restriction
from app.platform.identity.callers import Role
from app.platform.problems import RefusedError
from tests.support.client import expect
from tests.support.memory import Memory, caller

ROLES = [Role.CARDHOLDER, Role.EMPLOYER, Role.ADMIN]
STEPS = list(product(ROLES, [CardStatus.ACTIVE, CardStatus.BLOCKED]))
STARTS = {
    "active": (CardStatus.ACTIVE, set(), False),
    "inactive": (Restriction(inactive=True), set(), True),
    "blocked by an earlier release": (CardStatus.BLOCKED, {Role.ADMIN}, False),
}


@pytest.mark.parametrize("start", STARTS)
def test_every_order_of_blocks_leaves_the_card_as_a_list_of_all_blocks_would(start):
    for steps in product(STEPS, repeat=4):
        card, blocks, waits = STARTS[start]
        for role, wanted in steps:
            is_outranked = any(ROLES.index(other) > ROLES.index(role) for other in blocks)
            stays_inactive = waits and role == Role.EMPLOYER
            if wanted == CardStatus.BLOCKED:
                blocks = blocks | {role}
            elif is_outranked or (stays_inactive and not blocks):
                with pytest.raises(RefusedError) as refusal:
                    changed(card, wanted, role)
                assert refusal.value.problem.status == 403
                break
            else:
                blocks, waits = set(), stays_inactive
            card = changed(card, wanted, role)
            assert (card == CardStatus.ACTIVE) == (not blocks and not waits), steps


def test_a_cardholder_cannot_cancel():
    with pytest.raises(RefusedError, match="can't cancel"):
        changed(CardStatus.ACTIVE, CardStatus.CANCELLED, Role.CARDHOLDER)


def status_of(memory, card="card"):
    shown = memory.run(ShowCard, card_ref=CARD.derive(card), caller=caller("auditor"))
    return expect(shown, 200)["status"]


def verify(memory, card="card"):
    return memory.send("authorizations", card, amount=0).json()


@pytest.mark.parametrize(
    ("before", "wanted", "answer", "after", "response_code"),
    [
        ("active", "active", 200, "active", "00"),
        ("active", "blocked", 200, "blocked", "62"),
        ("blocked", "blocked", 200, "blocked", "62"),
        ("blocked", "active", 200, "active", "00"),
        ("blocked", "cancelled", 200, "cancelled", "46"),
        ("cancelled", "cancelled", 200, "cancelled", "46"),
        ("cancelled", "active", 409, "cancelled", "46"),
        ("cancelled", "blocked", 409, "cancelled", "46"),
    ],
)
def test_a_status_can_change_until_the_card_is_cancelled(
    before, wanted, answer, after, response_code
):
    memory = Memory(meal=1)
    expect(memory.set_card("card", before), 200)
    version = memory.wallet.version
    expect(memory.set_card("card", wanted), answer)
    assert (status_of(memory), memory.wallet.version) == (after, version + (before != after))
    assert memory.send("authorizations", "card", amount=1).json()["response_code"] == response_code
    assert memory.damage() == []


def test_an_inactive_card_stays_so_until_its_holder_activates_it():
    memory, employer = Memory(), caller("employer")
    assert expect(memory.register("new", inactive=True), 201)["status"] == "inactive"
    expect(memory.set_card("new", "active", employer), 403)
    assert expect(memory.set_card("new", "blocked", employer), 200)["status"] == "blocked"
    assert expect(memory.set_card("new", "active", employer), 200)["status"] == "inactive"
    assert expect(memory.register("new"), 201)["status"] == "inactive"
    assert verify(memory, "new")["code"] == "card_blocked"
    assert expect(memory.set_card("new", "active", caller("cardholder")), 200)["status"] == "active"
    assert verify(memory, "new")["response_code"] == "00"


def test_registering_again_changes_nothing_and_a_new_card_has_its_own_status():
    memory = Memory()
    memory.set_card("card", "cancelled")
    assert expect(memory.register("card"), 201)["status"] == "cancelled"
    assert expect(memory.register("second"), 201)["status"] == "active"
    assert [status_of(memory, card) for card in ("card", "second")] == ["cancelled", "active"]


@pytest.mark.parametrize("role", ["employer", "cardholder"])
def test_another_tenants_card_is_not_found_just_as_an_unknown_one(role):
    memory, stranger = Memory(), caller(role, UUID(int=8), UUID(int=9))
    unknown = expect(memory.set_card("unknown", "blocked", caller(role)), 404)
    assert expect(memory.set_card("card", "blocked", stranger), 404) == unknown
    expect(memory.run(ShowCard, card_ref=CARD.derive("card"), caller=stranger), 404)
    expect(memory.run(ListCards, caller=stranger), 404)
    assert expect(memory.run(ListCards, caller=caller(role)), 200)["cards"] == [
        str(CARD.derive("card"))
    ]


def test_registering_again_changes_only_the_parts_of_the_label_that_are_sent():
    memory = Memory()
    memory.set_card("card", "blocked")
    for sent, shown, events in [
        ({"last_four": "1111"}, ("1111", None), 1),
        ({"kind": "physical"}, ("1111", "physical"), 1),
        ({"last_four": "2222"}, ("2222", "physical"), 1),
        ({"last_four": "2222"}, ("2222", "physical"), 0),
        ({}, ("2222", "physical"), 0),
    ]:
        before = len(memory.events)
        card = expect(memory.register("card", **sent), 201)
        assert (card["status"], card["last_four"], card["kind"]) == ("blocked", *shown)
        assert len(memory.events) == before + events
    assert expect(memory.register("second", kind="virtual"), 201)["last_four"] is None
    assert memory.damage() == []
