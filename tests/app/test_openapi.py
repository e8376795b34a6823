"""The OpenAPI document is complete, and true."""

import re
import subprocess
import sys

import pytest

from tests.support.client import Client, expect


@pytest.fixture
def document(postgres_api):
    return expect(postgres_api.get("/openapi.json"), 200)


def operations(document):
    return [operation for path in document["paths"].values() for operation in path.values()]


def has_example(schema):
    """An object's own fields have the examples, and an enumeration lists its values."""
    if schema.keys() & {"examples", "$ref", "enum", "const"} or schema.get("type") == "boolean":
        return True
    parts = [schema.get("items"), schema.get("additionalProperties"), *schema.get("anyOf", [])]
    return any(has_example(part) for part in parts if isinstance(part, dict))


def test_the_docs_need_no_token(postgres_api):
    for path in ("/docs", "/openapi.json"):
        assert postgres_api.http.get(postgres_api.deployment.api_urls[0] + path).is_success


def test_the_docs_page_needs_no_other_host(postgres_api):
    links = re.findall(r'(?:src|href)="(.*?)"', postgres_api.get("/docs").text)
    assert len(links) == 3
    assert all(re.match(r"/\w", link) and postgres_api.get(link).is_success for link in links)


def test_generators_learn_the_size_of_amounts_and_the_values_of_maps(document):
    schemas = document["components"]["schemas"]
    amount = schemas["NewDeposit"]["properties"]["amount"]
    assert (amount["format"], repr(amount["maximum"])) == ("int64", "10000000000000")
    pockets = schemas["Balances"]["properties"]["pockets"]
    assert pockets["additionalProperties"] == {"$ref": "#/components/schemas/PocketBalance"}
    assert [name for name in schemas if not name.isalpha()] == []


def test_each_operation_is_described(document):
    assert [o["operationId"] for o in operations(document) if not o.get("description")] == []


def test_each_field_and_parameter_has_an_example(document):
    schemas = dict(document["components"]["schemas"])
    for operation in operations(document):
        parameters = {p["name"]: p["schema"] for p in operation.get("parameters", [])}
        schemas[operation["operationId"]] = {"properties": parameters}
        for body in operation.get("requestBody", {}).get("content", {}).values():
            schemas[f"{operation['operationId']} body"] = body["schema"]
    lacking = [
        f"{name}.{field}"
        for name, schema in schemas.items()
        for field, definition in schema.get("properties", {}).items()
        if not has_example(definition)
    ]
    assert lacking == []


CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


@pytest.mark.drill
def test_generated_requests_get_only_documented_answers(deploy, servers, tmp_path):
    deployment = deploy(servers)
    deployment.start("worker")
    url = deployment.start_api().url
    api = Client(deployment, [url])
    holder = api.holder(api.employer(10**13), meal=10**12, free=10**12)
    real = {
        "employer_id": holder.employer,
        "wallet_id": holder.wallet,
        "card_token": holder.card,
        "cpf": holder.cpf,
        "order_id": api.get(f"/v1/employers/{holder.employer}/funding-orders").json()["data"][0][
            "id"
        ],
        "transaction_id": api.buy(holder.card, 1).json()["transaction_id"],
    }
    # Made-up ids would get little but 404s, so most requests use real ones.
    config = []
    for name, value in real.items():
        config += [f"dictionaries.{name}.values = [{value!r}]"]
        places = [f"path.{name}", f"body.{name}"] if name != "cpf" else ["body.items[*].cpf"]
        config += [
            f'parameters."{place}" = {{ dictionary = "{name}", probability = 0.9 }}'
            for place in places
        ]
    (tmp_path / "schemathesis.toml").write_text("\n".join(config))
    result = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json"),
            *(f"--header=Authorization: Bearer {api.admin}", f"--checks={','.join(CHECKS)}"),
            *("--phases=examples,coverage,fuzzing", "--max-examples=25", "--seed=1"),
            *("--suppress-health-check=all", "--request-timeout=60", "--no-color"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert deployment.database.value("SELECT count(*) FROM ledger_events WHERE type = 'decline'")
