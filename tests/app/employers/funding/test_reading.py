"""An order's JSON, which is checked a page at a time."""

import asyncio
import json

import pytest

from app.employers.funding.reading import read_order
from app.employers.funding.rules import PAGE_ITEMS
from app.employers.funding.schemas import MAX_ITEMS
from app.platform.problems import RefusedError

GOOD = {"wallet_id": "wal_0194f3a2-7c1e-8b5d-9a40-3f6e2d1c8b77", "pocket": "meal", "amount": 1}


def order_of(items):
    return json.dumps({"external_id": "a", "items": items})


def faults_in(content):
    async def read():
        return [items async for items in read_order(content.encode())[1]]

    with pytest.raises(RefusedError) as refused:
        asyncio.run(read())
    assert refused.value.problem.status == 400
    return [fault.field for fault in refused.value.problem.errors]


@pytest.mark.parametrize("before", [1, PAGE_ITEMS + 1])
@pytest.mark.parametrize(
    ("faulty", "field"),
    [
        (GOOD | {"wallet_id": "nonsense"}, "items.{}.wallet_id"),
        (GOOD | {"wallet_id": None, "cpf": "52998224726"}, "items.{}.cpf"),
        (GOOD | {"wallet_id": None}, "items.{}"),
        (GOOD | {"cpf": "52998224725"}, "items.{}"),
        (GOOD | {"amount": 0}, "items.{}.amount"),
        (GOOD | {"amount": 1.0}, "items.{}.amount"),
        (GOOD | {"amount": "1"}, "items.{}.amount"),
        (GOOD | {"note": "x"}, "items.{}.note"),
        (7, "items.{}"),
    ],
)
def test_a_malformed_item_is_named_on_any_page(faulty, field, before):
    assert faults_in(order_of([GOOD] * before + [faulty])) == [field.format(before)]


def test_the_first_hundred_malformed_items_are_named_wherever_they_are():
    items = [GOOD | ({"amount": -1} if n % 10 == 0 else {}) for n in range(1_500)]
    assert faults_in(order_of(items)) == [f"items.{n}.amount" for n in range(0, 1_000, 10)]


@pytest.mark.parametrize(("element", "count"), [({}, 0), ({}, MAX_ITEMS + 1), (0, 10 * MAX_ITEMS)])
def test_an_order_with_no_items_or_too_many_is_refused(element, count):
    assert faults_in(order_of([element] * count)) == ["items"]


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

    assert faults_in(content) == fields
