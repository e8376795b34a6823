from functools import partial
from hashlib import sha256
from uuid import uuid4

import pytest

from app.employers.funding.rules import PAGE_ITEMS
from tests.support.client import at_once, every_row, expect, faulty_fields


def item(holder, amount=1, pocket="meal"):
    return {"wallet_id": holder.wallet, "pocket": pocket, "amount": amount}


def available(api, employer):
    return api.get(f"/v1/employers/{employer}").json()["available"]


@pytest.mark.both_engines
def test_an_order_reserves_its_total_and_credits_by_id_or_cpf(api):
    employer = api.employer(1_000)
    first, second = api.holder(employer), api.holder(employer)
    punctuated = f"{second.cpf[:3]}.{second.cpf[3:6]}.{second.cpf[6:9]}-{second.cpf[9:]}"
    items = [
        item(first, 100),
        item(first, 100) | {"cpf": None},
        {"cpf": second.cpf, "pocket": "food", "amount": 30},
        {"cpf": punctuated, "wallet_id": None, "pocket": "free", "amount": 4},
    ]
    order = expect(api.order(employer, items, "january"), 202)
    assert order == {"id": order["id"], "status": "pending", "total": 234}
    assert available(api, employer) == 766
    done = api.completed(employer, order["id"])
    assert (done["total"], done["credited"], done["external_id"]) == (234, 234, "january")
    assert api.balances(first) == {"meal": 200}
    assert api.balances(second) == {"food": 30, "free": 4}
    assert expect(api.order(employer, items, "january"), 202) == order


def test_one_faulty_item_refuses_the_order_and_uses_up_no_id(api):
    holder, stranger = api.holder(api.employer(10)), api.holder()
    good = item(holder)
    for faulty, field in [
        (item(stranger), "items.{}.wallet_id"),
        (good | {"wallet_id": f"wal_{uuid4()}"}, "items.{}.wallet_id"),
        (good | {"wallet_id": holder.employer.replace("emp_", "wal_")}, "items.{}.wallet_id"),
        (good | {"wallet_id": None, "cpf": stranger.cpf}, "items.{}.cpf"),
        (good | {"pocket": "beer"}, "items.{}.pocket"),
        (good | {"amount": 0}, "items.{}.amount"),
        (item(holder, 10**13), "items"),
    ]:
        for before in (1, PAGE_ITEMS + 1):
            refused = api.order(holder.employer, [good] * before + [faulty], "same")
            assert faulty_fields(refused) == [field.format(before)]
    assert faulty_fields(api.order(holder.employer, [], "same")) == ["items"]
    assert available(api, holder.employer) == 10
    expect(api.order(holder.employer, [good], "same"), 202)


@pytest.mark.parametrize("as_file", [False, True])
def test_a_dry_run_gives_the_real_runs_verdict_and_changes_nothing(api, as_file):
    holder, stranger = api.holder(api.employer(1_000)), api.holder()
    employer = holder.employer

    def send(external_id, cpf, reais, **query):
        if as_file:
            return api.upload(
                employer, f"CPF;meal\n{cpf};{reais}", external_id=external_id, **query
            )
        items = [{"cpf": cpf, "pocket": "meal", "amount": reais * 100}]
        body = {"external_id": external_id, "items": items}
        path = f"/v1/employers/{employer}/funding-orders"
        return api.request("POST", path, json=body, params=query)

    def version():
        query = f"SELECT version FROM wallets WHERE wallet_id = '{employer.removeprefix('emp_')}'"
        return api.database.value(query)

    for order, status, replayed in [
        (("may", stranger.cpf, 7), 400, False),
        (("may", holder.cpf, 7), 202, False),
        # What is left would not pay it again.
        (("may", holder.cpf, 7), 202, True),
        (("may", holder.cpf, 2), 409, False),
        (("june", holder.cpf, 7), 422, False),
        (("june", holder.cpf, 7), 422, True),
    ]:
        before, had = version(), available(api, employer)
        tried = send(*order, dry_run=True)
        assert version() == before
        real = send(*order)
        assert real.status_code == status
        assert ["Idempotent-Replayed" in one.headers for one in (tried, real)] == [replayed] * 2
        if real.is_success:
            assert expect(tried, 200) == {
                "total": 700,
                "pockets": {"meal": 700},
                "employees": 1,
                "credits": 1,
                "available": had,
                "digest": sha256(f"{holder.cpf} meal 700\n".encode()).hexdigest(),
                "replayed": replayed,
            }
        else:
            assert expect(tried, status) == real.json()
    assert available(api, employer) == 300


@pytest.mark.both_engines
def test_racing_orders_never_spend_more_than_was_prefunded(api):
    holder = api.holder(api.employer(550))
    answers = at_once([partial(api.order, holder.employer, [item(holder, 100)])] * 20)
    assert sorted(answer.status_code for answer in answers) == [202] * 5 + [422] * 15
    for answer in answers:
        if answer.is_success:
            api.completed(holder.employer, answer.json()["id"])
    assert (available(api, holder.employer), api.balances(holder)) == (50, {"meal": 500})


@pytest.mark.both_engines
def test_orders_are_listed_newest_first_and_once_each(api):
    holder = api.holder(api.employer(100))
    path = f"/v1/employers/{holder.employer}/funding-orders"
    assert api.get(path).json() == {"data": [], "next_cursor": None}
    send = partial(api.order, holder.employer, [item(holder)])
    # Orders of one batch share their instant.
    together = {answer.json()["id"] for answer in at_once([send] * 12)}
    in_turn = [send().json()["id"] for _ in range(3)]
    listed = []
    for row in every_row(api, path, limit=1):
        listed.append(row["id"])
        expect(send(), 202)
    assert listed[:3] == in_turn[::-1]
    assert sorted(listed[3:]) == sorted(together)


def test_an_order_is_not_found_under_another_employer(api):
    holder = api.holder(api.employer(1))
    order = api.order(holder.employer, [item(holder)]).json()["id"]
    expect(api.get(f"/v1/employers/{api.employer()}/funding-orders/{order}"), 404)


def test_a_change_on_the_second_page_of_an_order_is_a_conflict(api):
    holder = api.holder()
    items = [item(holder)] * (PAGE_ITEMS + 1)
    expect(api.order(holder.employer, [*items, item(holder, 1)], "long"), 422)
    expect(api.order(holder.employer, [*items, item(holder, 2)], "long"), 409)
