import re
from functools import partial
from uuid import uuid4

import pytest

from tests.support.client import at_once, every_row, expect, faulty_fields, new_id
from tests.support.memory import MemoryEmployer, legs_of


def create(api, **changes):
    body = {"external_id": new_id(), "name": "Pão & Cia", "cnpj": "11.222.333/0001-81"}
    return api.post("/v1/employers", **body | changes)


@pytest.mark.parametrize("cnpj", ["11.222.333/0001-81", "11222333000181", "12.ABC.345/01DE-35"])
def test_a_new_employer_has_its_name_and_no_money(api, cnpj):
    employer = expect(create(api, cnpj=cnpj, external_id=(named := new_id())), 201)["id"]
    assert expect(api.get(f"/v1/employers/{employer}"), 200) == {
        **{"id": employer, "name": "Pão & Cia", "available": 0},
        **{"external_id": named, "cnpj": re.sub(r"\W", "", cnpj)},
    }


@pytest.mark.both_engines
def test_employers_are_listed_found_and_renamed(api):
    mark, named = new_id(), new_id()
    bakery = create(api, name=f"Padaria SÃO JOÃO {mark}", cnpj="00000000000191").json()["id"]
    other = create(api, name=f"100% {mark}", external_id=named).json()["id"]

    def found(words=None, limit=1):
        query = {"q": words} if words else {}
        return [one["id"] for one in every_row(api, "/v1/employers", limit=limit, **query)]

    assert found(mark) == sorted([bakery, other])
    assert {bakery, other} <= set(found(limit=1000))
    assert found(f"sao joão {mark.upper()} ") == found("00.000.000/0001-91") == [bakery]
    assert found(named) == found(f"0% {mark}") == [other]
    assert found(f"Padaria%{mark}") == found(named[:-1]) == []

    for _ in range(2):
        answer = api.request("PATCH", f"/v1/employers/{other}", json={"name": f"Nova {mark}"})
        assert expect(answer, 200)["name"] == f"Nova {mark}"
    assert (found(f"nova {mark}"), found(f"0% {mark}")) == ([other], [])
    assert api.database.rows("SELECT version FROM wallets WHERE wallet_id = %s", [other[4:]]) == [
        (2,)
    ]


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("cnpj", "11.222.333/0001-82"),
        ("cnpj", "0" * 14),
        ("cnpj", 11222333000181),
        ("name", ""),
        ("name", "x" * 201),
        ("external_id", ""),
        ("external_id", "x" * 129),
        ("nmae", "misspelt"),
    ],
)
def test_a_faulty_field_is_named(api, field, value):
    assert faulty_fields(create(api, **{field: value})) == [field]


@pytest.mark.both_engines
def test_deposits_made_at_once_all_count(api):
    employer = api.employer()
    at_once([partial(api.deposit, employer, amount) for amount in range(1, 21)])
    assert api.get(f"/v1/employers/{employer}").json()["available"] == 210


def test_a_deposit_moves_money_from_the_bank():
    memory = MemoryEmployer(prefunded=10**13)
    legs = legs_of(memory.last("deposit"))
    assert list(legs.items()) == [("bank", 10**13), ("employer:prefunded", -(10**13))]
    assert (memory.wallet.name, memory.damage()) == ("Exemplo Ltda", [])


def test_the_largest_deposit_is_stored(api):
    employer = api.employer(10**13)
    assert api.get(f"/v1/employers/{employer}").json()["available"] == 10**13


def test_only_an_employer_is_found_as_one(api):
    holder = api.holder()
    for stranger in (f"emp_{uuid4()}", f"emp_{holder.uuid}", holder.wallet, "nonsense"):
        path = f"/v1/employers/{stranger}"
        for read in ("", "/wallets", "/funding-orders", "/statement"):
            expect(api.get(path + read), 404)
        expect(api.get(f"/v1/reports/liability/{stranger}"), 404)
        expect(api.request("PATCH", path, json={"name": "A"}), 404)
        for write in ("deposits", "withdrawals"):
            expect(api.post(f"{path}/{write}", external_id=new_id(), amount=1), 404)
        expect(api.order(stranger, [{"cpf": holder.cpf, "pocket": "meal", "amount": 1}]), 404)
