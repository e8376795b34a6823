"""Who may call what. A new operation needs a row in OPERATIONS."""

import itertools
import json
from functools import cache
from uuid import uuid4

import pytest

from app.local.company import made_up_cpf
from tests.support.client import expect, new_id

ROLES = ["admin", "processor", "employer", "cardholder", "auditor"]
EMPLOYER = "/v1/employers/{employer_id}"
WALLET = "/v1/wallets/{wallet_id}"
SALE = {"card_token": "{card_token}", "amount": 1, "mcc": "5812", "merchant_id": "shop"}
FOLLOW_UP = {
    "external_id": "{new}",
    "card_token": "{card_token}",
    "original_external_id": "{purchase}",
    "amount": 1,
}
CORRECTION = {"external_id": "{new}", "reason": "A"}
LONG_AGO = "2020-01-01T00:00:00Z"
LEGS = [
    {"account": "bank", "side": "debit", "amount": 1},
    {"account": "fees", "side": "credit", "amount": 1},
]

# The operation, its status on success, the roles it allows besides admin, and its body.
# Names in braces come from `scene`. "{new}" and "{new_cpf}" differ in each request.
OPERATIONS = [
    ("POST /v1/authorizations", 201, "processor", {"external_id": "{new}", **SALE}),
    ("POST /v1/captures", 201, "processor", {"external_id": "{new}", **SALE}),
    ("POST /v1/refunds", 201, "processor", {"external_id": "{new}", **SALE}),
    ("POST /v1/debits", 201, "processor", {"external_id": "{new}", **SALE}),
    ("POST /v1/credits", 201, "processor", {"external_id": "{new}", **SALE}),
    ("POST /v1/balance-inquiries", 200, "processor", {"card_token": "{card_token}", "mcc": "5812"}),
    ("POST /v1/reversals", 201, "processor", FOLLOW_UP),
    ("POST /v1/chargebacks", 201, "processor", FOLLOW_UP),
    ("GET /v1/program", 200, "auditor", None),
    # Refused only after the role is checked, so the ledger that tests share keeps its program.
    ("PUT /v1/program", 400, "", {"pockets": [{"pocket": "meal", "name": "A"}], "routes": {}}),
    ("POST /v1/transactions/{transaction_id}/reversal", 201, "", CORRECTION),
    (f"POST {WALLET}/adjustments", 201, "", {**CORRECTION, "legs": LEGS}),
    ("GET /v1/cluster", 200, "auditor", None),
    ("GET /v1/suspense", 200, "auditor", None),
    (
        "POST /v1/employers",
        201,
        "",
        {"external_id": "{new}", "name": "A", "cnpj": "11222333000181"},
    ),
    ("GET /v1/employers", 200, "auditor", None),
    (f"PATCH {EMPLOYER}", 200, "", {"name": "{new}"}),
    (f"GET {EMPLOYER}", 200, "employer auditor", None),
    (f"POST {EMPLOYER}/deposits", 201, "", {"external_id": "{new}", "amount": 1}),
    (f"POST {EMPLOYER}/withdrawals", 201, "", {"external_id": "{new}", "amount": 1}),
    (f"GET {EMPLOYER}/statement", 200, "employer auditor", None),
    ("GET /v1/reports/liability/{employer_id}", 200, "auditor", None),
    (f"GET {EMPLOYER}/wallets", 200, "employer auditor", None),
    (
        f"POST {EMPLOYER}/funding-orders",
        202,
        "employer",
        {
            "external_id": "{new}",
            "items": [{"wallet_id": "{wallet_id}", "pocket": "meal", "amount": 1}],
        },
    ),
    (f"GET {EMPLOYER}/funding-orders", 200, "employer auditor", None),
    (f"GET {EMPLOYER}/funding-orders/{{order_id}}", 200, "employer auditor", None),
    (
        "POST /v1/wallets",
        201,
        "employer",
        {"external_id": "{new}", "employer_id": "{employer_id}", "name": "A", "cpf": "{new_cpf}"},
    ),
    (f"GET {WALLET}", 200, "employer cardholder auditor", None),
    (f"POST {WALLET}/cards", 201, "employer", {"card_token": "{new}"}),
    (f"GET {WALLET}/cards", 200, "employer cardholder auditor", None),
    ("GET /v1/cards/{card_token}", 200, "employer cardholder auditor", None),
    ("PATCH /v1/cards/{card_token}", 200, "employer cardholder", {"status": "blocked"}),
    (f"GET {WALLET}/balances", 200, "cardholder auditor", None),
    (f"GET {WALLET}/balances/cached", 200, "cardholder auditor", None),
    (f"GET {WALLET}/spendable?mcc=5812", 200, "cardholder auditor", None),
    (f"GET {WALLET}/statement", 200, "cardholder auditor", None),
    (f"GET {WALLET}/events", 200, "cardholder auditor", None),
    ("GET /v1/transactions/{transaction_id}", 200, "cardholder auditor", None),
    ("GET /v1/reports/trial-balance", 200, "auditor", None),
    ("GET /v1/reports/daily", 400, "auditor", None),
    # Refused only after the role and the owner are checked, as no file is sent.
    (f"POST {EMPLOYER}/funding-orders/file", 400, "employer", None),
    (f"POST {EMPLOYER}/wallets/file", 400, "employer", None),
    ("POST /v1/settlements", 202, "", {"external_id": "{new}", "until": LONG_AGO}),
    ("GET /v1/settlements", 200, "auditor", None),
    ("GET /v1/settlements/{settlement_id}", 200, "auditor", None),
    ("GET /v1/settlements/{settlement_id}/payouts", 200, "auditor", None),
    ("GET /v1/merchants/{merchant_id}/balance", 200, "auditor", None),
    ("GET /v1/merchants/{merchant_id}/statement", 200, "auditor", None),
    ("GET /v1/merchants/{merchant_id}/settlements", 200, "auditor", None),
]

_cpfs = map(made_up_cpf, itertools.count(900_000_000))


@cache
def tenants(api):
    """A cardholder, a colleague, and another employer."""
    holder = api.holder(api.employer(10**6), meal=10**6)
    return holder, api.holder(holder.employer), api.employer()


@cache
def settlement(api):
    return api.settle(LONG_AGO)["id"]


def scene(api):
    """A new card of the cardholder's, and a purchase made with it."""
    holder, card, purchase = tenants(api)[0], new_id(), new_id()
    expect(api.post(f"/v1/wallets/{holder.wallet}/cards", card_token=card), 201)
    orders = api.get(f"/v1/employers/{holder.employer}/funding-orders").json()["data"]
    return {
        "employer_id": holder.employer,
        "wallet_id": holder.wallet,
        "card_token": card,
        "order_id": orders[0]["id"],
        "purchase": purchase,
        "transaction_id": expect(api.buy(card, 100, external_id=purchase), 201)["transaction_id"],
        "merchant_id": "shop",
        "settlement_id": settlement(api),
    }


def send(api, operation, body, names, token):
    text = json.dumps([operation, body])
    for name, value in (names | {"new": new_id(), "new_cpf": next(_cpfs)}).items():
        text = text.replace(f"{{{name}}}", value)
    operation, body = json.loads(text)
    method, path = operation.split()
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return api.http.request(method, api.deployment.api_urls[0] + path, json=body, headers=headers)


def test_the_table_has_every_operation(api):
    paths = api.get("/openapi.json").json()["paths"]
    served = [f"{m.upper()} {p}" for p in paths if p.startswith("/v1") for m in paths[p]]
    assert sorted(served) == sorted(operation.partition("?")[0] for operation, *_ in OPERATIONS)


@pytest.mark.parametrize(
    ("operation", "success", "others", "body"), OPERATIONS, ids=[row[0] for row in OPERATIONS]
)
def test_each_role_gets_what_it_should(api, operation, success, others, body):
    holder, colleague, rival = tenants(api)
    allowed = ["admin", *others.split()]

    def status(token, names=None):
        return send(api, operation, body, names or shared, token).status_code

    shared = scene(api)
    for token in (None, "not.a.token"):
        response = send(api, operation, body, shared, token)
        assert expect(response, 401)["code"] == "unauthenticated"
        assert response.headers["WWW-Authenticate"] == "Bearer"

    # Each has a claim for the right owner too, which its role must not count.
    for role, claims in [
        ("employer", {"employer_id": rival, "wallet_id": holder.wallet}),
        ("cardholder", {"employer_id": holder.employer, "wallet_id": colleague.wallet}),
    ]:
        stranger = api.deployment.token(role, **claims)
        assert status(stranger) == (404 if role in allowed else 403), f"another {role}"

    for role in ROLES:
        token = api.deployment.token(role, employer_id=holder.employer, wallet_id=holder.wallet)
        if role in allowed:
            assert status(token, scene(api)) == success, role
        else:
            assert status(token) == 403, role


def test_someone_elses_resource_looks_the_same_as_none(api):
    _, colleague, rival = tenants(api)
    real = scene(api)
    nothing = real | {
        "employer_id": f"emp_{uuid4()}",
        "wallet_id": f"wal_{uuid4()}",
        "card_token": new_id(),
        "transaction_id": f"txn_{uuid4().hex}_1",
    }
    for role, token in [
        ("employer", api.deployment.token("employer", employer_id=rival)),
        ("cardholder", api.deployment.token("cardholder", wallet_id=colleague.wallet)),
    ]:
        for operation, _, others, body in OPERATIONS:
            if role in others:
                hidden, absent = (send(api, operation, body, n, token) for n in (real, nothing))
                assert expect(hidden, 404) == expect(absent, 404), operation
