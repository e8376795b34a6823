from functools import partial
from urllib.parse import quote
from uuid import uuid4

import pytest

from app.cards.ids import CARD
from app.cards.registry.rules import MAX_CARDS
from tests.support.client import at_once, every_row, expect, faulty_fields, new_id


def register(api, holder, card, token=None):
    return api.post(f"/v1/wallets/{holder.wallet}/cards", token, card_token=card)


def status_of(api, card):
    return expect(api.get(f"/v1/cards/{card}"), 200)["status"]


@pytest.mark.both_engines
def test_a_cards_status_is_changed_stored_and_shown(api):
    holder = api.give(api.holder(), meal=1)
    for wanted, answer, shown, response_code in [
        ("lost", 400, "active", "00"),
        ("blocked", 200, "blocked", "62"),
        ("cancelled", 200, "cancelled", "46"),
        ("active", 409, "cancelled", "46"),
    ]:
        expect(api.set_card(holder.card, wanted), answer)
        assert status_of(api, holder.card) == shown
        assert api.buy(holder.card, 1).json()["response_code"] == response_code


def tokens_of(api, holder):
    return (
        api.deployment.token("employer", employer_id=holder.employer),
        api.deployment.token("cardholder", wallet_id=holder.wallet),
    )


@pytest.mark.both_engines
def test_an_app_lists_the_cards_and_blocks_one_by_its_id(api):
    holder, card = api.give(api.holder(), meal=10), new_id()
    path, (_, cardholder) = f"/v1/wallets/{holder.wallet}/cards", tokens_of(api, holder)
    added = expect(api.post(path, card_token=card, last_four="0042", kind="virtual"), 201)
    assert (added["last_four"], added["kind"]) == ("0042", "virtual")
    blocked = expect(api.set_card(added["id"], "blocked", cardholder), 200)
    assert blocked == added | {"status": "blocked"}
    assert [api.buy(one, 1).status_code for one in (card, holder.card)] == [422, 201]

    plain = api.get(f"/v1/cards/{holder.card}").json()
    assert (plain["last_four"], plain["kind"]) == (None, None)
    listed = list(every_row(api, path, cardholder, limit=1))
    assert listed == sorted([blocked, plain], key=lambda one: one["id"])
    # The id is the token's hash, which no event shows.
    assert added["id"][4:] not in api.get(f"/v1/wallets/{holder.wallet}/events").text


def test_a_token_may_look_like_an_id_but_cannot_hide_the_card_with_that_id(api):
    holder, lookalike = api.holder(), f"crd_{uuid4()}"
    card_id = api.get(f"/v1/cards/{holder.card}").json()["id"]
    for token in (lookalike, card_id):
        expect(register(api, holder, token), 201)
        expect(api.set_card(token, "blocked"), 200)
    assert [status_of(api, card) for card in (lookalike, holder.card)] == ["blocked"] * 2


def test_a_faulty_label_registers_nothing(api):
    holder, card = api.holder(), new_id()
    for fault in ({"last_four": "4111111111111111"}, {"last_four": 42}, {"kind": "gold"}):
        answer = api.post(f"/v1/wallets/{holder.wallet}/cards", card_token=card, **fault)
        assert faulty_fields(answer) == list(fault)
    expect(api.get(f"/v1/cards/{card}"), 404)


def test_an_employer_cannot_lift_an_admins_block(api):
    holder = api.give(api.holder(), meal=10)
    employer, cardholder = tokens_of(api, holder)
    expect(api.set_card(holder.card, "blocked", cardholder), 200)
    expect(api.set_card(holder.card, "active", cardholder), 200)
    for token in (employer, api.admin, employer):
        expect(api.set_card(holder.card, "blocked", token), 200)
    for token in (employer, cardholder):
        expect(api.set_card(holder.card, "active", token), 403)
    assert expect(register(api, holder, holder.card, employer), 201)["status"] == "blocked"
    assert api.buy(holder.card, 1).json()["code"] == "card_blocked"
    changes = every_row(api, f"/v1/wallets/{holder.wallet}/events", type="card_status_changed")
    assert [event["details"].get("blocked_by") for event in changes] == [
        *("cardholder", None, "employer", "admin")
    ]


@pytest.mark.both_engines
@pytest.mark.parametrize("funding", ["order", "order that is spent", "adjustment"])
def test_an_employers_card_on_a_funded_wallet_waits_for_the_cardholder(api, funding):
    holder = api.give(api.holder(), meal=10) if funding == "adjustment" else api.holder(meal=10)
    if funding == "order that is spent":
        expect(api.buy(holder.card, 10), 201)
    (employer, cardholder), card = tokens_of(api, holder), new_id()
    for _ in range(2):
        assert expect(register(api, holder, card, employer), 201)["status"] == "inactive"
        expect(api.set_card(card, "active", employer), 403)
    assert expect(api.set_card(card, "active", cardholder), 200)["status"] == "active"


def test_a_wallet_counts_as_funded_once_an_order_names_it(idle_api):
    # No worker runs, so the order stays uncredited.
    api = idle_api
    company = api.employer(10)
    named, other = api.holder(company), api.holder(company)
    expect(api.order(company, [{"cpf": named.cpf, "pocket": "meal", "amount": 10}]), 202)
    employer, _ = tokens_of(api, named)
    answers = at_once([partial(register, api, h, new_id(), employer) for h in [named, other] * 4])
    assert [expect(answer, 201)["status"] for answer in answers] == ["inactive", "active"] * 4


def test_an_employer_is_not_told_that_another_tenant_has_a_card(api):
    holder, stranger = api.holder(), api.holder()
    employer, _ = tokens_of(api, holder)
    refusal = expect(register(api, holder, stranger.card, employer), 409)
    assert (refusal["code"], refusal["detail"]) == ("card_unusable", "This card can't be used.")
    colleague = api.holder(holder.employer)
    assert expect(register(api, holder, colleague.card, employer), 409)["code"] == "card_taken"


def test_a_token_may_not_have_its_cardholders_cpf(api):
    holder, other = api.holder(), api.holder()
    for card in (holder.cpf, f"tok-27{holder.cpf}01", holder.cpf.lstrip("0")):
        assert faulty_fields(register(api, holder, card)) == ["card_token"]
    expect(register(api, other, f"{new_id()}-{holder.cpf}"), 201)


@pytest.mark.both_engines
def test_one_of_the_wallets_racing_for_a_card_gets_it(api):
    employer, card = api.employer(), new_id()
    holders = [api.holder(employer) for _ in range(6)]
    answers = [a.json() for a in at_once([partial(register, api, h, card) for h in holders])]
    [winner] = [answer for answer in answers if answer.get("code") != "card_taken"]
    assert api.get(f"/v1/cards/{card}").json() == winner


def test_a_refused_registration_leaves_the_card_free(api):
    holder, card = api.holder(), new_id()
    stranger = api.deployment.token("employer", employer_id=api.employer())
    expect(register(api, holder, card, stranger), 404)
    expect(register(api, api.holder(), card), 201)


def test_a_repeat_finishes_a_registration_that_crashed_after_its_claim(api):
    holder, card = api.holder(), new_id()
    claim = [CARD.derive(card), holder.uuid]
    api.database.rows("INSERT INTO card_directory VALUES (%s, %s, false)", claim)
    expect(api.get(f"/v1/cards/{card}"), 404)
    expect(register(api, holder, card), 201)
    assert status_of(api, card) == "active"


def test_a_card_is_unknown_until_it_is_registered_even_if_it_was_used(api):
    card = new_id()
    for _ in range(2):
        expect(api.get(f"/v1/cards/{card}"), 404)
        expect(api.set_card(card, "blocked"), 404)
        assert api.buy(card, 1).json()["code"] == "unknown_card"
    expect(register(api, api.holder(), card), 201)
    assert [status_of(api, card) for _ in api.deployment.api_urls] == ["active"] * 2


def test_a_wallet_takes_no_card_beyond_its_limit(api):
    holder, extra = api.holder(), new_id()
    for _ in range(MAX_CARDS - 1):
        expect(register(api, holder, new_id()), 201)
    assert expect(register(api, holder, extra), 409)["code"] == "too_many_cards"
    expect(register(api, holder, holder.card), 201)
    expect(register(api, api.holder(), extra), 201)


@pytest.mark.parametrize("shape", ["{}/b+c==", "/{}/", "{}%2F?#", "{}/funding-orders"])
def test_any_visible_character_may_be_in_a_token(api, shape):
    holder, card = api.holder(), shape.format(new_id())
    expect(register(api, holder, card), 201)
    expect(api.set_card(quote(card, safe=""), "blocked"), 200)
    assert api.get(f"/v1/cards/{quote(card)}").json() == {
        "wallet_id": holder.wallet,
        "status": "blocked",
        "id": CARD.format(CARD.derive(card)),
        "last_four": None,
        "kind": None,
    }


@pytest.mark.parametrize("digits", [12, 20])
def test_digits_too_few_or_too_many_for_a_card_number_are_a_token(api, digits):
    expect(register(api, api.holder(), "7" * digits), 201)


@pytest.mark.parametrize("number", ["4222222222222", "4111111111111111", "6011000990139424123"])
def test_a_card_number_is_refused_and_never_echoed_or_logged(api, number):
    holder = api.holder()
    answers = [
        register(api, holder, number),
        register(api, holder, int(number)),
        api.set_card(number, "blocked"),
        api.get(f"/v1/cards/{number}"),
        api.buy(number, 1),
    ]
    assert [faulty_fields(answer) for answer in answers] == [["card_token"]] * len(answers)
    answers.append(api.buy(holder.card, 1, **{number: "as a field's name"}))
    logs = "".join(process.log.read_text() for process in api.deployment.processes)
    for answer in answers:
        assert number not in answer.text
        assert answer.headers["X-Correlation-ID"] in logs
    assert number not in logs
