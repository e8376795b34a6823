from functools import partial
from uuid import uuid4

import pytest

from tests.support.client import at_once, expect, faulty_fields, new_id
from tests.support.memory import MemoryEmployer, legs_of


def create(api, **changes):
    body = {"external_id": new_id(), "name": "Pão & Cia", "cnpj": "11.222.333/0001-81"}
    return api.post("/v1/employers", **body | changes)


@pytest.mark.parametrize("cnpj", ["11.222.333/0001-81", "11222333000181", "12.ABC.345/01DE-35"])
def test_a_new_employer_has_its_name_and_no_money(api, cnpj):
    employer = expect(create(api, cnpj=cnpj), 201)["id"]
    shown = expect(api.get(f"/v1/employers/{employer}"), 200)
    assert shown == {"id": employer, "name": "Pão & Cia", "available": 0}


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
        for write in ("deposits", "withdrawals"):
            expect(api.post(f"{path}/{write}", external_id=new_id(), amount=1), 404)
        expect(api.order(stranger, [{"cpf": holder.cpf, "pocket": "meal", "amount": 1}]), 404)
