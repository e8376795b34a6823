"""Functions are defined once, and a release changes them as docs/schema.md says."""

import re
import shutil
from collections import Counter
from pathlib import Path

import psycopg
import pytest

from schema import NAMESPACE, REVISION
from schema.definitions import signatures_in
from schema.migrate import migrate
from schema.scripts import ROOT, files_in
from tests.schema.catalog import describe, differences
from tests.support.client import Client, expect
from tests.support.traffic import Traffic, holders_on_each_node

FUNCTIONS = [name.rpartition(".")[2] for name in signatures_in(*files_in("functions"))]
NEXT_REVISION = f"{int(REVISION) + 1:04}"

NEW_FUNCTION = """
CREATE OR REPLACE FUNCTION :"namespace".port_of(route uuid) RETURNS text
LANGUAGE plpgsql AS $$ BEGIN RETURN current_setting('port'); END $$;
"""
NEW_MIGRATION = f"""
from schema.scripts import run_migration

revision = "{NEXT_REVISION}"
down_revision = "{REVISION}"


def upgrade() -> None:
    run_migration(__file__)
"""


def all_sql():
    return re.sub("--.*", "", "\n".join(path.read_text() for path in ROOT.rglob("*.sql")))


def test_each_function_is_defined_once_and_only_in_the_folder_of_functions():
    created = re.findall(
        r"(?i)CREATE (?:OR REPLACE )?(?:FUNCTION|PROCEDURE) (?:\S+\.)?(\w+)", all_sql()
    )
    assert sorted(created) == sorted(set(FUNCTIONS))


def test_each_function_has_a_caller():
    calls = re.sub(r"(?m)^(CREATE OR REPLACE|REVOKE|GRANT) .*", "", all_sql())
    mentioned = set(re.findall(r"(\w+)\(", calls))
    for package in ("app", "schema", "sharding"):
        for path in (ROOT.parent / package).rglob("*.py"):
            mentioned.update(re.findall(r"\w+", path.read_text()))
    assert set(FUNCTIONS) - mentioned == set()


@pytest.fixture
def next_release(tmp_path):
    """A copy of schema/ that the test may edit."""
    copy = tmp_path / "code/schema"
    return Path(shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("__pycache__")))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def migrate_with(code, database):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("schema.scripts.ROOT", code)
        return migrate(database.admin_url, database.service_url)


@pytest.mark.both_engines
def test_a_release_that_edits_only_functions_is_installed_and_undone(deploy, servers, next_release):
    database, functions = deploy(servers).database, next_release / "functions"
    database.rows("CREATE FUNCTION the_dbas_own() RETURNS int RETURN 1")
    before = describe(database)
    edit(functions / "waits.sql", "lock_timeout = '500ms'", "lock_timeout = '600ms'")
    edit(functions / "seal.sql", "read_seal() RETURNS timestamptz", "read_seal() RETURNS timestamp")
    edit(functions / "compact_rows.sql", "compact_row_field", "field_of")
    (functions / "ports.sql").write_text(NEW_FUNCTION)

    done = migrate_with(next_release, database)
    assert (done.was, done.now) == (REVISION, REVISION)
    assert [Path(f).stem for f in done.installed] == ["compact_rows", "ports", "seal", "waits"]
    changes = differences(before, describe(database))
    changed = Counter(
        sign + re.search(r"(\w+)\(", name)[1]
        for sign, _, kind, name, _ in changes
        if kind == "function"
    )
    replaced = ["await_shard", "read_seal", "whole_body", "whole_position"]
    expected = ["+port_of", "+field_of", "-compact_row_field"]
    expected += [sign + name for sign in "+-" for name in replaced]
    assert changed == dict.fromkeys(expected, len(database.node_urls))
    # Replacing a function changes neither its grants nor its routing.
    assert {kind for _, _, kind, name, _ in changes if "await_shard" in name} == {"function"}
    port = database.value(f"SELECT {NAMESPACE}.port_of('{'0' * 32}')")
    assert (port != database.value("SHOW port")) == database.is_citus

    migrate_with(ROOT, database)
    assert differences(before, describe(database)) == []


@pytest.mark.drill
@pytest.mark.both_engines
def test_the_write_path_is_replaced_while_purchases_and_a_report_run(deploy, servers, next_release):
    deployment = deploy(servers)
    deployment.start("worker")
    api, database = Client(deployment, [deployment.start_api().url]), deployment.database
    holders = holders_on_each_node(api, meal=10**6)
    edit(next_release / "functions/write_path.sql", "'50ms'", "'60ms'")
    with Traffic(api, holders).flowing() as traffic, psycopg.connect(database.admin_url) as report:
        report.execute("TABLE account_balances")
        for code in (next_release, ROOT):
            assert migrate_with(code, database).installed == ["functions/write_path.sql"]
            traffic.await_more()


@pytest.mark.both_engines
def test_the_next_revision_shuts_out_a_running_process(deploy, servers, next_release):
    deployment = deploy(servers)
    api = Client(deployment, [deployment.start_api().url])
    holder, program = api.give(api.holder(), meal=10), api.get("/v1/program").json()
    edit(next_release / "__init__.py", f'"{REVISION}"', f'"{NEXT_REVISION}"')
    (next_release / "versions/next.py").write_text(NEW_MIGRATION)
    (next_release / "versions/next.sql").write_text("ALTER TABLE sinks ADD COLUMN note text;")
    paths = f"{next_release.parent}:{ROOT.parent}"
    deployment.environment |= {"PYTHONPATH": paths, "PYTHONSAFEPATH": "1"}

    done = deployment.run("migrate")
    assert f"Migrated to schema {NEXT_REVISION}" in done.stdout, done.stderr
    assert deployment.database.rows("SELECT note FROM sinks") == []
    for refused in (
        api.buy(holder.card, 1),
        api.request("PUT", "/v1/program", json=program),
        api.get(f"/v1/wallets/{holder.wallet}/balances"),
        api.get("/readyz"),
    ):
        assert "newer release" in expect(refused, 503)["detail"]
    expect(Client(deployment, [deployment.start_api().url]).buy(holder.card, 1), 201)
