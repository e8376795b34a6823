"""The benchmark leaves nothing out, and the ledger that it makes is a true one."""

import json
import os
import re
import shutil
import subprocess
from unittest.mock import patch

import pytest
from typer.main import get_command

from app.local.company import made_up_cpf
from bolso.cli import cli
from loadtests.benchmarks.breadth import endpoints, purchases
from loadtests.benchmarks.breadth.ledger import running_ledger
from loadtests.benchmarks.breadth.population import Size
from loadtests.benchmarks.breadth.run import CASES, NOT_TIMED, choose
from loadtests.harness.errors import BenchmarkError
from tests.support.client import expect
from tests.support.clusters import machine_has_citus
from tests.support.deployment import BOLSO

TIMED = {row.partition(",")[0] for case in CASES for row in case.rows}
WORKERS = 2 if machine_has_citus() else 0
SIZE = ("--wallets=100", "--events=3000", "--months=1")


def breadth(*arguments):
    return subprocess.run([*BOLSO, "load", "breadth", *arguments], capture_output=True, text=True)


def verify(ledger):
    return json.loads(ledger.bolso("verify", "--deep", "--json")[1])


def commands(name, command):
    if not hasattr(command, "commands"):
        return [name]
    return [c for word, sub in command.commands.items() for c in commands(f"{name} {word}", sub)]


def test_every_operation_and_command_is_timed_or_has_a_reason(postgres_api):
    paths = expect(postgres_api.get("/openapi.json"), 200)["paths"]
    operations = [f"{method.upper()} {path}" for path in paths for method in paths[path]]
    names = [*operations, *commands("bolso", get_command(cli))]
    assert {"POST /v1/authorizations", "bolso cluster status"} < set(names)
    excused = tuple(f"{name} " for name in NOT_TIMED)
    assert [n for n in names if n not in TIMED and not f"{n} ".startswith(excused)] == []


def test_rows_are_chosen_by_group_or_by_name():
    chosen = choose(["archive", "/v1/program"], ["PUT"], workers=0)
    assert [s.rows[0] for s in chosen] == ["GET /v1/program", "bolso archive"]
    with pytest.raises(BenchmarkError, match="--list"):
        choose(["no such row"], [], workers=2)
    with pytest.raises(BenchmarkError, match="no row to measure"):
        choose(["moves"], [], workers=0)


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    folder, size = tmp_path_factory.mktemp("breadth"), Size(600, 6_000, 1)
    with (
        patch.dict(os.environ, BOLSO_TIMEOUT_SECONDS="30"),
        running_ledger(folder, size, WORKERS, 0, 2, lambda *_: None) as ledger,
    ):
        yield ledger


@pytest.mark.drill
def test_a_made_up_past_verifies_and_answers_repeats(ledger):
    result = verify(ledger)
    assert (result["wallets"], result["damage"]) == (602, [])
    assert 5_900 < result["events"] < 6_100
    assert result["days"] >= 28

    wallet = ledger.client.call("GET", "/v1/cards/load-1")["wallet_id"]
    version = ledger.client.call("GET", f"/v1/wallets/{wallet}/balances")["version"]
    [past] = ledger.client.call("GET", f"/v1/wallets/{wallet}/events?type=purchase&limit=1")["data"]
    again = {name: past[name] for name in ("external_id", "amount", "mcc", "merchant_id")}
    approval = ledger.client.call("POST", "/v1/authorizations", again | {"card_token": "load-1"})
    assert approval["transaction_id"] == past["transaction_id"]
    employer = ledger.client.call("GET", f"/v1/wallets/{wallet}")["employer_id"]
    again = {"external_id": "load-1", "name": "load-1", "cpf": made_up_cpf(1)}
    assert (
        ledger.client.call("POST", "/v1/wallets", again | {"employer_id": employer})["id"] == wallet
    )
    assert ledger.client.call("GET", f"/v1/wallets/{wallet}/balances")["version"] == version


@pytest.mark.drill
def test_the_rows_can_be_measured_and_leave_the_ledger_sound(ledger, monkeypatch):
    """But for those that take minutes, whose commands have tests of their own."""
    monkeypatch.setattr(endpoints, "MOST_REQUESTS", 1)
    monkeypatch.setattr(endpoints, "FEWEST_REQUESTS", 1)
    monkeypatch.setattr(purchases, "full_rate_connections", lambda: 4)
    monkeypatch.setattr(purchases, "ROUNDS", 1)
    slow = ["beside", "whole", "moves", "backup", "bolso cluster", "bolso events"]
    for case in choose([], slow + ["purchases"] * (not shutil.which("wrk")), WORKERS):
        assert [f.value > 0 for f in case.measure(ledger)] == [True] * len(case.rows)
    assert verify(ledger)["damage"] == []


@pytest.mark.drill
def test_the_ledgers_are_kept_and_a_day_is_closed_again_in_each_run(tmp_path):
    options = (f"--dir={tmp_path}", "--workers=0", "--only=bolso close-day")
    first = breadth(*options, *SIZE, "--json")
    assert first.returncode == 0, first.stderr
    [row] = json.loads(first.stdout)["rows"]
    assert row["ratio"] == round(row["large"]["value"] / row["small"]["value"], 2)
    again = breadth(*options, *SIZE).stdout
    assert re.search(rf"bolso close-day .* {row['large']['work']} +{row['work_ratio']} ", again)
    assert "Ask for that size" in breadth(*options).stderr


def test_it_refuses_a_folder_that_it_did_not_make(tmp_path):
    (tmp_path / "small").mkdir()
    (tmp_path / "small/cluster.json").touch()
    assert "did not make it" in breadth(f"--dir={tmp_path}", *SIZE, "--only=api").stderr
    assert [path.name for path in (tmp_path / "small").iterdir()] == ["cluster.json"]
