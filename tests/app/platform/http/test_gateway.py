import json
import socket
from functools import partial
from urllib.parse import urlsplit

import pytest

from app.platform.http.bodies import MAX_BODY_BYTES
from tests.support.client import Client, at_once, expect, faulty_fields, new_id
from tests.support.clusters import rows
from tests.support.deployment import eventually

NOBODY = "emp_00000000-0000-0000-0000-000000000000"
DEPOSITS = f"/v1/employers/{NOBODY}/deposits"
ORDERS = f"/v1/employers/{NOBODY}/funding-orders"

# The three ways that a body is parsed. Each has a place for an external id and for an amount.
BODIES = {
    DEPOSITS: '{"external_id": ID, "amount": AMOUNT}',
    "/v1/authorizations": '{"external_id": ID, "amount": AMOUNT, "card_token": "none",'
    ' "mcc": "5812", "merchant_id": "shop"}',
    ORDERS: '{"external_id": ID, "items":'
    ' [{"cpf": "52998224725", "pocket": "meal", "amount": AMOUNT}]}',
}
each_parser = pytest.mark.parametrize("path", BODIES, ids=["ordinary", "lean", "sliced"])


def body(path, external_id='"x"', amount="1"):
    return BODIES[path].replace("ID", external_id).replace("AMOUNT", amount)


def problem(response, status):
    document = expect(response, status)
    assert response.headers["Content-Type"] == "application/problem+json"
    assert response.headers["X-Correlation-ID"]
    assert document["status"] == status
    assert document.keys() >= {"type", "title", "detail"}
    return document["code"]


@pytest.mark.parametrize(
    "path", ["/", "/v1", "/v1/", "/v1/nothing", "/v1/employers/", "/v1/%00%ff"]
)
def test_an_unknown_path_is_a_problem(api, path):
    assert problem(api.get(path), 404) == "not_found"


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("/healthz", "GET, HEAD"),
        ("/v1/authorizations", "POST"),
        ("/v1/cards/any", "GET, HEAD, PATCH"),
        (ORDERS, "GET, HEAD, POST"),
    ],
)
def test_a_wrong_method_is_told_all_the_right_ones(api, path, allowed):
    response = api.request("DELETE", path)
    assert problem(response, 405) == "method_not_allowed"
    assert response.headers["Allow"] == allowed


@each_parser
def test_what_is_not_a_json_object_is_refused(api, path):
    for content in [
        b"",
        b"{",
        b"null",
        b"[]",
        b"\xff\xfe\xfd",
        b'{"external_id": "\xff"}',
        b'{"\\ud800": 1}',
        b"[" * 60_000,
        body(path) + "trailing",
        body(path, amount="[" * 500 + "]" * 500),
        body(path, amount="[" * 30_000 + "]" * 30_000),
        body(path, amount="9" * 10_000),
        body(path, amount="NaN"),
        body(path, external_id='"\\ud800"'),
    ]:
        assert problem(api.request("POST", path, content=content), 400) == "invalid_request"


@each_parser
def test_an_amount_is_a_whole_number_within_bounds(api, path):
    field = "items.0.amount" if path == ORDERS else "amount"
    for amount in ["1.5", "1.0", "1e2", '"1"', "true", "null", "-1", str(10**13 + 1), "9" * 40]:
        response = api.request("POST", path, content=body(path, amount=amount))
        assert faulty_fields(response) == [field], amount


@each_parser
def test_an_external_id_is_text_that_the_database_can_store(api, path):
    for external_id in ["a\0b", "a\n", "", "x" * 129, 7, None, ["x"]]:
        response = api.request("POST", path, content=body(path, json.dumps(external_id)))
        assert faulty_fields(response) == ["external_id"], external_id


@each_parser
def test_a_body_is_json_whatever_its_label(api, path):
    label = {"Content-Type": "application/x-www-form-urlencoded"}
    response = api.request("POST", path, content=body(path), headers=label)
    assert problem(response, 404 if NOBODY in path else 422) in ("not_found", "unknown_card")


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize(
    ("method", "path", "limit"),
    [
        ("POST", DEPOSITS, MAX_BODY_BYTES),
        ("POST", "/v1/authorizations", MAX_BODY_BYTES),
        ("PATCH", "/v1/cards/any/funding-orders", MAX_BODY_BYTES),
        ("POST", ORDERS, 16 * 1024 * 1024),
    ],
)
def test_a_body_may_reach_its_limit_and_not_pass_it(api, method, path, limit, chunked):
    def send(size):
        content = b"{}".ljust(size)
        return api.request(
            method, path, content=iter([content[:9], content[9:]]) if chunked else content
        )

    assert problem(send(limit), 400) == "invalid_request"
    assert problem(send(limit + 1), 413) == "body_too_large"


def test_a_body_announced_as_too_large_is_refused_before_it_is_sent(api):
    url = urlsplit(api.deployment.api_urls[0])
    with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
        connection.sendall(
            f"POST {DEPOSITS} HTTP/1.1\r\nHost: bolso\r\nAuthorization: Bearer {api.admin}\r\n"
            f"Expect: 100-continue\r\nContent-Length: {10**12}\r\n\r\n".encode()
        )
        assert connection.recv(1024).startswith(b"HTTP/1.1 413")


def test_a_correlation_id_is_taken_or_made_and_then_returned_and_stored(api):
    path = f"/v1/employers/{api.employer()}/deposits"
    seen = []
    for headers in ({"X-Correlation-ID": "trace 17"}, {}, {}):
        response = api.request(
            "POST", path, json={"external_id": new_id(), "amount": 1}, headers=headers
        )
        seen.append(response.headers["X-Correlation-ID"])
        stored = api.get(f"/v1/transactions/{response.json()['transaction_id']}").json()
        assert stored["correlation_id"] == seen[-1]
    assert seen[0] == "trace 17"
    assert len(set(seen)) == 3


def test_an_orders_correlation_id_and_actor_reach_its_credits(api):
    holder = api.holder(api.employer(1))
    order = {"external_id": "o", "items": [{"cpf": holder.cpf, "pocket": "meal", "amount": 1}]}
    response = api.request(
        "POST",
        f"/v1/employers/{holder.employer}/funding-orders",
        json=order,
        headers={"X-Correlation-ID": "payday"},
        token=api.deployment.token("employer", "payroll", employer_id=holder.employer),
    )
    api.completed(holder.employer, expect(response, 202)["id"])
    credit = api.get(f"/v1/wallets/{holder.wallet}/events").json()["data"][-1]
    assert (credit["correlation_id"], credit["actor"]) == ("payday", "payroll")


@pytest.mark.parametrize("value", [b"x" * 129, "é".encode()], ids=["long", "not ASCII"])
def test_a_correlation_id_that_cannot_be_stored_is_refused(api, value):
    response = api.request("GET", f"/v1/employers/{NOBODY}", headers={"X-Correlation-ID": value})
    assert faulty_fields(response) == ["X-Correlation-ID"]


@pytest.mark.both_engines
def test_without_its_database_the_api_is_alive_but_not_ready_and_then_recovers(deploy, servers):
    deployment = deploy(servers)
    url = deployment.start_api(timeout_seconds=1).url
    api, name = Client(deployment, [url]), deployment.database.name
    eventually(lambda: api.http.get(f"{url}/readyz").is_success)

    for server in servers.urls:
        rows(server, f"ALTER DATABASE {name} CONNECTION LIMIT 0")
        rows(
            server,
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity"
            " WHERE datname = %s AND backend_type = 'client backend'",
            [name],
        )
    assert expect(api.http.get(f"{url}/healthz"), 200) == {"status": "ok"}
    for response in at_once(
        [
            partial(api.http.get, f"{url}/readyz"),
            partial(api.get, f"/v1/employers/{NOBODY}"),
            partial(api.post, DEPOSITS, external_id="x", amount=1),
        ]
    ):
        assert problem(response, 503) == "unavailable"
        assert int(response.headers["Retry-After"]) > 0

    for server in servers.urls:
        rows(server, f"ALTER DATABASE {name} CONNECTION LIMIT -1")
    eventually(lambda: api.http.get(f"{url}/readyz").is_success)
    eventually(lambda: api.get(f"/v1/employers/{NOBODY}").status_code == 404)
