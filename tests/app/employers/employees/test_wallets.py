import json
from functools import partial
from uuid import UUID, uuid4

import pytest

from app.employers.employees.schemas import NewWallet
from app.ledger.commands import fingerprint
from app.local.company import made_up_cpf
from app.platform.ids import WALLET
from schema import NAMESPACE
from tests.support.client import at_once, every_row, expect, faulty_fields, new_id

CPF, OTHER_CPF = "52998224725", "11144477735"


def body(employer, **changes):
    return {
        "external_id": new_id(),
        "employer_id": employer,
        "name": "Titular",
        "cpf": CPF,
    } | changes


def create(api, employer, **changes):
    return api.post("/v1/wallets", **body(employer, **changes))


@pytest.mark.parametrize(
    "cpf",
    [
        "529.982.247-26",
        "5299822472",
        "000.000.000-00",
        "111.111.111-11",
        "５２９９８２２４７２５",  # noqa: RUF001
        int(CPF),
    ],
)
def test_a_cpf_that_nobody_can_have_is_refused_and_not_repeated(api, cpf):
    response = create(api, api.employer(), cpf=cpf)
    assert faulty_fields(response) == ["cpf"]
    assert str(cpf) not in response.text


def test_a_cpf_has_one_wallet_with_each_employer_however_it_is_written(api):
    first, second = api.employer(), api.employer()
    expect(create(api, first), 201)
    assert expect(create(api, first, cpf="529.982.247-25"), 409)["code"] == "cpf_taken"
    expect(create(api, second), 201)


@pytest.mark.both_engines
def test_one_of_many_racing_for_a_cpf_gets_it(api):
    answers = at_once([partial(create, api, api.employer())] * 12)
    assert sorted(answer.status_code for answer in answers) == [201] + [409] * 11


@pytest.mark.both_engines
def test_a_conflict_claims_neither_the_cpf_nor_the_external_id(api):
    employer = api.employer()
    expect(create(api, employer, external_id="a"), 201)
    conflict = create(api, employer, external_id="a", cpf=OTHER_CPF)
    assert expect(conflict, 409)["code"] == "idempotency_conflict"
    assert expect(create(api, employer, external_id="b"), 409)["code"] == "cpf_taken"
    expect(create(api, employer, external_id="b", cpf=OTHER_CPF), 201)


def test_an_unknown_employer_gets_no_wallet(api):
    employer = uuid4()
    expect(create(api, f"emp_{employer}"), 404)
    assert not api.database.rows(
        "SELECT 1 FROM employee_directory WHERE employer_id = %s", [employer]
    )


def claim_and_crash(api, wallet):
    """Leaves what a process leaves that dies between the directory's claim and the opening."""
    new = NewWallet(**wallet)
    wallet_id = WALLET.derive(new.employer_id, new.external_id)
    claim = wallet | {
        "employer_id": new.employer_id,
        "wallet_id": wallet_id,
        "fingerprint": fingerprint(new),
    }
    claims = json.dumps([claim], default=str)
    api.database.rows(f"SELECT {NAMESPACE}.claim_employees(%s, %s)", [new.employer_id, claims])
    return WALLET.format(wallet_id)


@pytest.mark.parametrize("credited_meanwhile", [0, 500])
def test_a_repeat_finishes_a_wallet_whose_opening_crashed(api, credited_meanwhile):
    employer = api.employer(500)
    request = body(employer)
    wallet = claim_and_crash(api, request)
    expect(api.get(f"/v1/wallets/{wallet}/balances"), 404)
    if credited_meanwhile:
        order = api.order(employer, [{"cpf": CPF, "pocket": "meal", "amount": credited_meanwhile}])
        api.completed(employer, expect(order, 202)["id"])

    expect(api.post("/v1/wallets", **request | {"name": "Another"}), 409)
    assert expect(api.post("/v1/wallets", **request), 201) == {"id": wallet}
    pockets = api.get(f"/v1/wallets/{wallet}/balances").json()["pockets"]
    assert pockets["meal"]["available"] == credited_meanwhile
    as_employer = api.deployment.token("employer", employer_id=employer)
    expect(api.post(f"/v1/wallets/{wallet}/cards", as_employer, card_token=new_id()), 201)


# On Citus the transaction's id would be a worker's, which this connection does not see.
@pytest.mark.parametrize("engine", ["postgres"])
@pytest.mark.parametrize("found_by", ["wallet_id", "unkeyed_id"])
def test_a_repeated_claim_takes_a_lock_so_that_it_waits_for_a_standby(api, found_by):
    employer = api.employer()
    wallet = expect(create(api, employer), 201)["id"][-36:]
    claim = body(employer[-36:], wallet_id=uuid4(), fingerprint=uuid4()) | {found_by: wallet}
    arguments = [employer[-36:], json.dumps([claim], default=str)]
    query = f"SELECT {NAMESPACE}.claim_employees(%s, %s), pg_current_xact_id_if_assigned()"
    [([first], transaction)] = api.database.rows(query, arguments)
    assert first["wallet_id"] == wallet
    assert transaction is not None


def test_a_wallet_is_found_by_id_or_cpf_and_shows_no_money(api):
    employer = api.employer()
    wallet = expect(create(api, employer, external_id="e-7", cpf="529.982.247-25"), 201)["id"]
    api.holder(employer)
    shown = {"id": wallet, **body(employer, external_id="e-7")}
    path = f"/v1/employers/{employer}/wallets"
    assert api.get(f"/v1/wallets/{wallet}").json() == shown
    assert api.get(path, cpf="529.982.247-25").json() == {"data": [shown], "next_cursor": None}
    assert api.get(path, cpf=OTHER_CPF).json() == {"data": [], "next_cursor": None}
    assert faulty_fields(api.get(path, cpf="123")) == ["cpf"]
    assert UUID(wallet[-36:]) == api.database.value(
        "SELECT wallet_id FROM wallets WHERE wallet_id = %s", [wallet[-36:]]
    )


@pytest.mark.both_engines
def test_the_list_pages_through_this_employers_wallets_only(api):
    employer = api.employer()
    api.holder()
    wallets = [create(api, employer, cpf=made_up_cpf(n)).json()["id"] for n in range(1, 7)]
    for limit in (1, 3, 4, 1000):
        listed = every_row(api, f"/v1/employers/{employer}/wallets", limit=limit)
        assert [row["id"] for row in listed] == sorted(wallets)
