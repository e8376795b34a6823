"""Deposits, withdrawals, and what an employer and an auditor read about them."""

from functools import partial

import pytest

from app.employers.accounts.references import Claim
from app.employers.accounts.rules import Withdraw
from app.employers.accounts.schemas import NewDeposit
from app.employers.accounts.service import claim_reference
from app.ledger.commands import WORKER, fingerprint
from app.platform.ids import EMPLOYER
from tests.support.client import at_once, every_row, expect, faulty_fields, new_id
from tests.support.memory import MemoryEmployer, legs_of


def deposit(api, employer, reference, **changes):
    body = {"external_id": new_id(), "amount": 100, "bank_reference": reference}
    return api.post(f"/v1/employers/{employer}/deposits", **body | changes)


def reverse(api, transaction):
    path = f"/v1/transactions/{transaction['transaction_id']}/reversal"
    return expect(api.post(path, external_id=new_id(), reason="Ticket 7"), 201)


def available(api, employer):
    return api.get(f"/v1/employers/{employer}").json()["available"]


def test_a_withdrawal_takes_at_most_what_is_prefunded_and_can_be_reversed():
    memory = MemoryEmployer(prefunded=100)
    assert expect(memory.run(Withdraw, amount=101), 422)["code"] == "insufficient_funds"
    expect(memory.run(Withdraw, amount=100), 201)
    assert legs_of(memory.last("withdrawal")) == {"employer:prefunded": 100, "bank": -100}
    expect(memory.undo(memory.last("withdrawal")), 201)
    assert (memory.available, memory.damage()) == (100, [])


@pytest.mark.both_engines
def test_of_the_deposits_that_race_for_a_reference_one_is_booked(api):
    employers, reference = [api.employer() for _ in range(3)], new_id()
    spellings = [reference, f" {reference.upper()} "]
    answers = at_once([partial(deposit, api, e, one) for e in employers for one in spellings])
    codes = [answer.json().get("code", "") for answer in answers]
    assert sorted(codes) == ["", *["reference_taken"] * 5]
    assert sum(available(api, employer) for employer in employers) == 100


def test_a_reversed_deposit_frees_its_reference_and_still_answers_repeats(api):
    wrong, right, reference = api.employer(), api.employer(), new_id()
    first = expect(deposit(api, wrong, reference, external_id="pix"), 201)
    assert wrong in expect(deposit(api, right, reference, external_id="pix"), 409)["detail"]
    reverse(api, first)
    expect(deposit(api, right, reference, external_id="pix"), 201)
    assert expect(deposit(api, wrong, reference, external_id="pix"), 201) == first
    expect(deposit(api, wrong, reference), 409)
    assert [available(api, wrong), available(api, right)] == [0, 100]


def test_a_refused_deposit_leaves_its_reference_free(api):
    employer, reference = api.employer(), new_id()
    expect(deposit(api, employer, None, external_id="used"), 201)
    expect(deposit(api, employer, reference, external_id="used"), 409)
    expect(deposit(api, f"emp_{api.holder().uuid}", reference), 404)
    late = deposit(api, employer, reference, received_on="2999-01-01")
    assert faulty_fields(late) == ["received_on"]
    assert faulty_fields(deposit(api, employer, "  ")) == ["bank_reference"]
    expect(deposit(api, employer, reference), 201)


@pytest.mark.parametrize("is_repeated", [True, False])
def test_a_deposit_that_crashed_after_its_claim(api, is_repeated):
    employer, reference = api.employer(), new_id()
    money = NewDeposit(external_id="pix", amount=100, bank_reference=reference)
    claim = Claim(EMPLOYER.parse(employer), "pix", fingerprint(money))
    api.with_services(lambda services: claim_reference(services, WORKER, reference, claim))
    assert "not booked yet" in expect(deposit(api, employer, reference), 409)["detail"]
    expect(deposit(api, employer, reference if is_repeated else None, external_id="pix"), 201)
    expect(deposit(api, employer, reference), 409 if is_repeated else 201)


@pytest.mark.both_engines
def test_the_statement_and_the_liability_follow_the_money(api):
    holder, reference = api.holder(), new_id()
    employer, colleague = holder.employer, api.holder(holder.employer)
    path = f"/v1/employers/{employer}"
    notes = {"external_id": "pix", "amount": 1000, "received_on": "2020-02-03"}
    expect(deposit(api, employer, reference, **notes), 201)
    credits_ = [(holder, "meal", 300), (colleague, "meal", 200), (colleague, "food", 50)]
    items = [{"cpf": who.cpf, "pocket": p, "amount": amount} for who, p, amount in credits_]
    order = expect(api.order(employer, items, "january"), 202)["id"]
    api.completed(employer, order)
    [food] = every_row(api, f"/v1/wallets/{colleague.wallet}/statement", pocket="food")
    reverse(api, food)
    expect(api.post(f"{path}/withdrawals", external_id="too-much", amount=501), 422)
    reverse(api, expect(api.post(f"{path}/withdrawals", external_id="back", amount=400), 201))

    token = api.deployment.token("employer", employer_id=employer)
    lines = list(every_row(api, f"{path}/statement", token, limit=2))
    shown = ("type", "amount", "available", "external_id", "order_id")
    assert [tuple(line[name] for name in shown) for line in reversed(lines)] == [
        ("deposit", 1000, 1000, "pix", None),
        ("funding_order", -550, 450, "january", order),
        ("funding_returned", 50, 500, None, order),
        ("withdrawal", -400, 100, "back", None),
        ("reversal", 400, 500, "back", None),
    ]
    assert (lines[-1]["bank_reference"], lines[-1]["received_on"]) == (reference, "2020-02-03")
    assert list(every_row(api, f"{path}/statement", to=lines[-2]["created_at"])) == lines[-1:]

    expect(api.buy(holder.card, 30, capture=False), 201)
    expect(api.send("captures", colleague.card, amount=210), 201)
    report = expect(api.get(f"/v1/reports/liability/{employer}"), 200)
    assert (report["prefunded"], report["uncredited"]) == (500, 0)
    assert {name: sums for name, sums in report["pockets"].items() if any(sums.values())} == {
        "meal": {"available": 270, "held": 30, "owed": 10}
    }


def test_the_liability_counts_an_order_that_is_not_credited_yet(idle_api):
    holder = idle_api.holder(idle_api.employer(100))
    item = {"cpf": holder.cpf, "pocket": "meal", "amount": 70}
    expect(idle_api.order(holder.employer, [item]), 202)
    report = expect(idle_api.get(f"/v1/reports/liability/{holder.employer}"), 200)
    assert (report["prefunded"], report["uncredited"]) == (30, 70)
