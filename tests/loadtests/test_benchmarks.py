"""The benchmarks run, and notice what is wrong. No timing is checked."""

import json
import shutil

import pytest

from loadtests.harness.books import check_books
from loadtests.harness.errors import BenchmarkError
from loadtests.harness.workload import Tally
from sharding.connections import connect
from tests.support.client import Client, expect

needs_wrk = pytest.mark.skipif(not shutil.which("wrk"), reason="wrk is not installed")


@pytest.fixture
def seeded(deploy, servers):
    deployment = deploy(servers)
    url = deployment.start_api().url
    deployment.environment["BOLSO_API_URL"] = url
    load(deployment, "seed", "--wallets=20")
    return Client(deployment, [url])


def load(deployment, *arguments):
    result = deployment.run("load", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@needs_wrk
def test_compare_counts_approvals_and_fails_on_a_decline(seeded):
    quick = ("compare", "--rounds=1", "--duration=1", "--connections=8")
    result = load(seeded.deployment, *quick, "--scenario=one-wallet", "--scenario=latency")
    stored = seeded.database.value("SELECT count(*) FROM ledger_events WHERE type = 'purchase'")
    assert 20 < result["approvals_checked"] <= stored
    assert result["rates"].keys() == {"even", "one-wallet"}

    expect(seeded.set_card("load-7", "blocked"), 200)
    failed = seeded.deployment.run("load", *quick, "--scenario=even")
    assert failed.returncode
    assert "card_blocked" in failed.stderr


def test_seeding_can_be_repeated_and_the_check_of_the_books_sees_damage(seeded):
    load(seeded.deployment, "seed", "--wallets=25")
    funded = "SELECT count(*) FROM wallets WHERE balances -> 'health' = '100000000'"
    assert seeded.database.value(funded) == 25

    with connect(seeded.database.service_url) as ledger:
        check_books(ledger, [])
        with pytest.raises(BenchmarkError, match="told of 1 approvals, and the ledger has 0"):
            check_books(ledger, [Tally(approved=1)])
        seeded.database.rows("UPDATE wallets SET balances = '{}' WHERE balances ? 'health'")
        with pytest.raises(BenchmarkError, match="differ from their legs: 25"):
            check_books(ledger, [])

    seeded.holder()
    assert "Seed an empty one" in seeded.deployment.run("load", "seed").stderr
