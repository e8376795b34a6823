import asyncio
from functools import partial
from hashlib import sha256
from uuid import UUID, uuid4

import pytest

from app.employers.funding.reading import read_order
from app.employers.funding.rules import PAGE_ITEMS, NamedCredit, OrderContents
from app.employers.funding.schemas import MAX_ITEMS
from app.platform.problems import RefusedError
from tests.support.client import at_once, every_row, expect, faulty_fields


def item(holder, amount=1, pocket="meal"):
    return {"wallet_id": holder.wallet, "pocket": pocket, "amount": amount}


def available(api, employer):
    return api.get(f"/v1/employers/{employer}").json()["available"]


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
        (good | {"wallet_id": "nonsense"}, "items.{}.wallet_id"),
        (good | {"wallet_id": None, "cpf": stranger.cpf}, "items.{}.cpf"),
        (good | {"wallet_id": None, "cpf": "52998224726"}, "items.{}.cpf"),
        (good | {"wallet_id": None}, "items.{}"),
        (good | {"cpf": holder.cpf}, "items.{}"),
        (good | {"pocket": "beer"}, "items.{}.pocket"),
        (good | {"amount": 0}, "items.{}.amount"),
        (good | {"amount": 1.0}, "items.{}.amount"),
        (good | {"amount": "1"}, "items.{}.amount"),
        (good | {"note": "x"}, "items.{}.note"),
        (7, "items.{}"),
        (item(holder, 10**13), "items"),
    ]:
        for before in (1, PAGE_ITEMS + 1):
            refused = api.order(holder.employer, [good] * before + [faulty], "same")
            assert faulty_fields(refused) == [field.format(before)]
    assert available(api, holder.employer) == 10
    expect(api.order(holder.employer, [good], "same"), 202)


@pytest.mark.parametrize("fault", [{"amount": -1}, {"pocket": "beer"}])
def test_the_first_hundred_faults_are_named_wherever_they_are(api, fault):
    holder = api.holder()
    items = [item(holder) | (fault if n % 10 == 0 else {}) for n in range(1_500)]
    fields = faulty_fields(api.order(holder.employer, items))
    assert fields == [f"items.{n}.{next(iter(fault))}" for n in range(0, 1_000, 10)]


@pytest.mark.parametrize(("element", "count"), [({}, 0), ({}, MAX_ITEMS + 1), (0, 10 * MAX_ITEMS)])
def test_an_order_with_no_items_or_too_many_is_refused(api, element, count):
    assert faulty_fields(api.order(api.employer(), [element] * count)) == ["items"]


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        ('{"external_id": "a:b", "items": [ITEM], "items": [ITEM]}', ["body"]),
        ('{"external_id": "a", "external_id": "b", "items": [ITEM]}', ["body"]),
        ('{"external_id": "a", "items": [{"amount": 1, FIELDS}]}', ["amount"]),
        ('{"external_id": "a", "items": [ITEM, {"pocket": [NESTED]}]}', ["items.1"]),
        ('{UNKNOWN, "external_id": "a", "items": [ITEM]}', [f"n{n}" for n in range(100)]),
    ],
)
def test_repeated_fields_and_bloated_orders_are_refused(content, fields):
    for name, part in {
        "ITEM": "{FIELDS}",
        "FIELDS": '"cpf": "52998224725", "pocket": "meal", "amount": 5',
        "NESTED": "[[]]," * 1_000 + "0",
        "UNKNOWN": ",".join(f'"n{n}": 0' for n in range(1_000)),
    }.items():
        content = content.replace(name, part)

    async def read():
        return [items async for items in read_order(content.encode())[1]]

    with pytest.raises(RefusedError) as refused:
        asyncio.run(read())
    assert [fault.field for fault in refused.value.problem.errors] == fields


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


def test_the_fingerprint_of_stored_orders_stays_the_same():
    """Or a repeat of an order from an earlier release would get 409."""
    contents, wallet = OrderContents(), UUID(int=7)
    contents.add_page([NamedCredit(wallet, "meal", 80_000, "cpf", "52998224725")])
    contents.add_page([NamedCredit(wallet, "free", 1, "wallet_id", wallet)])
    assert str(contents.fingerprint) == "915386d0-dce0-caef-d176-107b38f383cb"


def test_a_decline_stands_even_after_the_money_arrives(api):
    holder = api.holder(api.employer(99))
    send = partial(api.order, holder.employer, [item(holder, 100)])
    assert expect(send("first"), 422)["code"] == "insufficient_funds"
    api.deposit(holder.employer, 1)
    expect(send("first"), 422)
    expect(send("second"), 202)


def test_a_change_in_the_last_item_of_a_long_order_is_a_conflict(api):
    holder = api.holder()
    items = [item(holder)] * (PAGE_ITEMS + 1)
    expect(api.order(holder.employer, [*items, item(holder, 1)], "long"), 422)
    expect(api.order(holder.employer, [*items, item(holder, 2)], "long"), 409)


def test_racing_orders_never_spend_more_than_was_prefunded(api):
    holder = api.holder(api.employer(550))
    answers = at_once([partial(api.order, holder.employer, [item(holder, 100)])] * 20)
    assert sorted(answer.status_code for answer in answers) == [202] * 5 + [422] * 15
    for answer in answers:
        if answer.is_success:
            api.completed(holder.employer, answer.json()["id"])
    assert (available(api, holder.employer), api.balances(holder)) == (50, {"meal": 500})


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
