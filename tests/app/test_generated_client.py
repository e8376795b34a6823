"""A standard generator makes a client that works, from the document that the API serves."""

import importlib
import io
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GENERATOR = Path(sys.prefix, "generator/bin")
LIFE = """\
held 3000 from meal
replayed true same True
declined insufficient_funds 51
funding 10000
hold -3000
hold -1000
capture -400
refund 900
chargeback 400
purchase -700
reversal 700
available 6900 held 0
"""

pytestmark = pytest.mark.skipif(
    not (GENERATOR / "openapi-python-client").exists(), reason="`make generator` was not run"
)


@pytest.fixture(scope="module")
def folder(postgres_own_api, tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    (folder / "openapi.json").write_bytes(postgres_own_api.get("/openapi.json").content)
    options = ["--path=openapi.json", "--meta=none", "--fail-on-warning"]
    subprocess.run(
        [GENERATOR / "openapi-python-client", "generate", *options],
        cwd=folder,
        env=os.environ | {"PATH": str(GENERATOR)},
        check=True,
    )
    return folder


@pytest.fixture
def sdk(folder, monkeypatch):
    # The client needs attrs, which only the generator's environment has.
    libraries = GENERATOR.parent.glob("lib/*/site-packages")
    monkeypatch.setattr(sys, "path", [*sys.path, *map(str, [folder, *libraries])])
    importlib.import_module("bolso_client.models")
    return importlib.import_module("bolso_client")


@pytest.fixture
def call(sdk, folder, postgres_own_api):
    url = postgres_own_api.deployment.api_urls[0]

    def call(operation, *path, **arguments):
        [file] = folder.glob(f"bolso_client/api/*/{operation}.py")
        module = importlib.import_module(f"bolso_client.api.{file.parent.name}.{operation}")
        return module.sync(*path, client=client, **arguments)

    with sdk.AuthenticatedClient(
        url, postgres_own_api.admin, httpx_args={"trust_env": False}
    ) as client:
        yield call


def test_no_operation_is_skipped(folder, postgres_own_api):
    paths = postgres_own_api.get("/openapi.json").json()["paths"]
    operations = [o["operationId"] for methods in paths.values() for o in methods.values()]
    modules = [file.stem for file in folder.glob("bolso_client/api/*/[a-z]*.py")]
    assert sorted(modules) == sorted(operations)


def test_the_example_lives_a_purchase_and_can_be_repeated(folder, postgres_own_api):
    settings = {
        "BOLSO_API_URL": postgres_own_api.deployment.api_urls[0],
        "BOLSO_TOKEN": postgres_own_api.admin,
        "PYTHONPATH": str(folder),
    }
    example = [GENERATOR / "python", ROOT / "examples/purchase_life.py"]
    for _ in range(2):
        assert subprocess.check_output(example, env=settings, text=True, timeout=120) == LIFE


def test_the_program_can_be_read_and_sent_back(sdk, call):
    program = call("get_program")
    assert program.routes["5462"] == ["meal", "food"]
    stored = call("put_program", body=sdk.models.NewProgram.from_dict(program.to_dict()))
    assert stored.to_dict() | {"version": 0} == program.to_dict() | {"version": 0}


def test_files_and_their_faults(sdk, call, postgres_own_api):
    holder = postgres_own_api.holder(postgres_own_api.employer(10**10))

    def upload(amount):
        file = sdk.types.File(io.BytesIO(f"CPF;VR\n{holder.cpf};{amount}\n".encode()))
        return call("upload_funding_file", holder.employer, body=file, dry_run=True)

    assert upload("30000000,00").pockets["meal"] == 3 * 10**9
    assert [(fault.row, fault.column) for fault in upload("-1").errors] == [(2, "VR")]


def test_filters_pages_and_faulty_fields(sdk, call, postgres_own_api):
    holder = postgres_own_api.holder(postgres_own_api.employer(100), meal=100)
    for amount in (1, 2):
        postgres_own_api.buy(holder.card, amount)
    query = {
        "type_": sdk.models.MovementType.PURCHASE,
        "from_": datetime(2020, 1, 1, tzinfo=UTC),
        "limit": 1,
    }
    first = call("get_statement", holder.wallet, **query)
    second = call("get_statement", holder.wallet, **query, cursor=first.next_cursor)
    assert [line.amount for line in first.data + second.data] == [-2, -1]
    assert call("get_statement", holder.wallet, limit=0).errors[0].field == "limit"
