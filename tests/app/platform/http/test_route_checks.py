"""Nothing in a request is ignored."""

import gzip
import re

import pytest

from tests.support.client import expect, faulty_fields, new_id

NOBODY = "emp_00000000-0000-0000-0000-000000000000"


@pytest.fixture
def operations(postgres_api):
    """Every call under /v1, with a made-up path: these checks come before any lookup."""
    paths = postgres_api.get("/openapi.json").json()["paths"]
    return [
        (method, re.sub("{.*?}", "x", path), operation)
        for path, methods in paths.items()
        for method, operation in methods.items()
        if path.startswith("/v1/")
    ]


def test_every_call_refuses_an_unknown_parameter(postgres_api, operations):
    assert len(operations) > 30
    for method, path, _ in operations:
        for query in ("dryrun=true", "dryrun"):
            assert faulty_fields(postgres_api.request(method, f"{path}?{query}")) == ["dryrun"]


def test_every_parameter_is_refused_if_empty_or_repeated(postgres_api, operations):
    queries = [
        (method, path, parameter["name"])
        for method, path, operation in operations
        for parameter in operation["parameters"]
        if parameter["in"] == "query"
    ]
    assert len(queries) > 20
    for method, path, name in queries:
        for query, cause in [(f"{name}=", "no value"), (f"{name}=1&{name}=1", "more than once")]:
            detail = expect(postgres_api.request(method, f"{path}?{query}"), 400)["detail"]
            assert re.match(f"{name}: .*{cause}", detail)


def test_every_call_with_no_body_refuses_one(postgres_api, operations):
    for method, path, operation in operations:
        if "requestBody" not in operation:
            assert faulty_fields(postgres_api.request(method, path, json={"limit": 1})) == ["body"]
    expect(postgres_api.request("GET", "/v1/program", json={}), 200)


def test_every_call_refuses_an_encoded_body(postgres_api, operations):
    sent = {"content": gzip.compress(b"{}"), "headers": {"Content-Encoding": "gzip"}}
    for method, path, _ in operations:
        answer = postgres_api.request(method, path, **sent)
        assert expect(answer, 415)["code"] == "unsupported_encoding"


def test_a_slip_moves_no_money_and_uses_up_no_id(api):
    holder = api.give(api.holder(api.employer(10_000)), meal=100)
    sale = {"external_id": new_id(), "card_token": holder.card, "amount": 40}
    sale |= {"mcc": "5812", "merchant_id": "shop"}
    slip = api.request("POST", "/v1/authorizations?dry_run=true", json=sale)
    assert faulty_fields(slip) == ["dry_run"]
    file = f"CPF;meal\n{holder.cpf};1,00\n"
    slip = api.upload(holder.employer, file, external_id="may", dryrun="true")
    assert faulty_fields(slip) == ["dryrun"]
    slip = api.get("/v1/reports/trial-balance", employer_id=holder.employer)
    assert faulty_fields(slip) == ["employer_id"]
    assert api.request("HEAD", "/v1/program?version=1").status_code == 400

    assert api.get(f"/v1/employers/{holder.employer}/funding-orders").json()["data"] == []
    assert api.balances(holder) == {"meal": 100}
    expect(api.request("POST", "/v1/authorizations?", json=sale | {"amount": 30}), 201)


def test_a_refusal_does_not_repeat_a_card_number(postgres_api):
    assert faulty_fields(postgres_api.request("GET", "/v1/program?4111111111111111")) == ["***"]


SALE = '"card_token": "none", "mcc": "5812", "merchant_id": "a:b"'


@pytest.mark.parametrize(
    ("path", "fields", "key"),
    [
        ("/v1/authorizations", f'"amount": 1, "amount": 2, {SALE}', "amount"),
        ("/v1/captures", f'"amount" : 1, {SALE.replace("a:b", "a")}, "\\u0061mount" : 2', "amount"),
        (f"/v1/employers/{NOBODY}/deposits", '"amount": 1, "amount": 2', "amount"),
        ("/v1/wallets/x/adjustments", '"legs": [{"side": "debit", "side": "credit"}]', "side"),
    ],
)
def test_a_repeated_key_is_refused(postgres_api, path, fields, key):
    answer = postgres_api.request("POST", path, content=f'{{"external_id": "x", {fields}}}')
    assert expect(answer, 400)["detail"] == f"{key}: is given more than once"
