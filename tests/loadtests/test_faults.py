"""A short fault campaign, and one on a product in which faults were planted."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from loadtests.faults.availability import AvailabilityCheck
from loadtests.faults.campaign import Campaign, Plan
from loadtests.faults.disk import NoDiskError, SmallDisk
from loadtests.faults.findings import TIMELY, Findings, Promise
from loadtests.faults.history import TIMED_OUT, Attempt, Fault, Operation
from loadtests.faults.verdict import judge
from tests.conftest import NO_CITUS
from tests.support.clusters import machine_has_citus, rows
from tests.support.deployment import BOLSO

needs_citus = pytest.mark.skipif(not machine_has_citus(), reason=NO_CITUS)


def faults(*arguments):
    command = [*BOLSO, "load", "faults", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


@needs_citus
def test_a_short_campaign_breaks_no_promise_about_money(tmp_path):
    run = faults("--out", tmp_path, "--operations=3000", "--rate=50", "--wallets=60", "--json")
    assert run.stdout, run.stderr
    verdict = json.loads(run.stdout)
    assert {name: how for name, how in verdict["broken"].items() if name not in TIMELY} == {}
    assert run.returncode == bool(verdict["broken"])
    assert len(verdict["faults"]) + len(verdict["skipped"]) == 14
    assert verdict["hits"]["cut connections in mid-commit"]
    assert verdict["tries"]["503"]
    assert verdict["availability"]["spared"] > 3 * verdict["availability"]["spared_failed"]
    verbs = "buy hold increment advise capture reverse refund chargeback order settle read"
    assert set(verbs.split()) < verdict["operations"].keys()

    assert json.loads(faults("--check", tmp_path, "--json").stdout) == verdict
    assert "is not empty" in faults("--out", tmp_path).stderr


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    def lose_the_card_copies(stage):
        stage.environment["BOLSO_CARD_CACHE_SIZE"] = "0"
        rows(
            stage.cluster.admin_url,
            "CREATE OR REPLACE FUNCTION local_rows_query(wanted regclass) RETURNS text LANGUAGE sql"
            " RETURN format('(SELECT * FROM %s WHERE false) AS here', wanted)",
        )

    folder = tmp_path_factory.mktemp("planted")
    plan = Plan(2, 1_500, faults=1, rate=100, wallets=30, apis=2, only=["freeze a Citus"])
    with pytest.MonkeyPatch.context() as patch:
        program = [sys.executable, Path(__file__).with_name("planted.py")]
        patch.setattr("loadtests.faults.stage.BOLSO", program)
        patch.setattr("loadtests.faults.saboteur.SECONDS", [6])
        patch.setattr("loadtests.faults.findings.EXAMPLES", 10**6)
        Campaign(plan, folder, print).run(lose_the_card_copies)
        return judge(folder)


@needs_citus
@pytest.mark.parametrize(
    ("promise", "words"),
    [
        (Promise.ONCE, "got 201, and is not in the ledger"),
        (Promise.ONCE, "left to credit"),
        (Promise.REFUSED, "moved money"),
        (Promise.OVERDRAFT, "approved for more"),
        (Promise.MODEL, "the model has"),
        (Promise.MODEL, "was told of 40 from"),
        (Promise.MODEL, "from {'health'"),
        (Promise.ORDER, "missed a write"),
        (Promise.BALANCE, "don't add up"),
        (Promise.SETTLED, "at no cut-off"),
        (Promise.DELIVERED, "never came"),
        (Promise.NO_ERROR, "got 500"),
        (Promise.RUN, "`bolso verify` failed"),
        (Promise.SPARED, f"got {TIMED_OUT}, though its nodes were up"),
        (Promise.PROMPT, "waited"),
    ],
)
def test_the_checker_finds_each_planted_fault(planted, promise, words):
    assert any(words in example for example in planted.broken[promise].examples)


@pytest.mark.parametrize(
    ("shard", "attempt", "broken"),
    [
        (1, Attempt(0, 11, 1.6, 503), set()),
        (2, Attempt(0, 11, 1.6, 503), {Promise.SPARED}),
        (3, Attempt(0, 11, 1.6, 503), set()),
        (1, Attempt(0, 11, 2.1, 503), {Promise.PROMPT}),
        (1, Attempt(0, 30, 0.1, 503), {Promise.SPARED}),
        (2, Attempt(0, 11, 4, TIMED_OUT), TIMELY),
        (2, Attempt(1, 11, 4, TIMED_OUT), set()),
    ],
)
def test_only_a_fault_of_what_a_request_needs_excuses_it(shard, attempt, broken):
    struck = [
        Fault("move a shard", ["node-1"], 1, 2, shard=3),
        Fault("kill a Citus worker", ["node-1"], 10, 20),
        Fault("freeze an API process", ["api-1"], 10, 20),
    ]
    check = AvailabilityCheck(struck, {1: "node-1", 2: "node-2", 3: "node-2"}, found := Findings())
    check.run([Operation("op-1", "buy 1", needs=(shard,), attempts=[attempt])])
    assert found.keys() == broken


def test_a_user_who_is_not_root_gets_no_disk_to_fill(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    disk = SmallDisk(tmp_path, 2**20)
    with pytest.raises(NoDiskError, match="only root"):
        disk.mount()
    with pytest.raises(NoDiskError, match="not mounted"), disk.full():
        pass
    assert not list(tmp_path.iterdir())
