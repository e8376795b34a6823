"""A benchmark's settings must all name one ledger, or its load would stay in another for good."""

import pytest
from pydantic import HttpUrl

from loadtests.harness.generator import send_until
from sharding.local.ports import HOST, free_port
from tests.support.deployment import deployed

pytestmark = pytest.mark.drill

PURCHASES = "SELECT count(*) FROM ledger_events WHERE type = 'purchase'"
SPARE = f"--spares={HOST}:{free_port()}"


@pytest.fixture(scope="module")
def other_ledger(postgres_servers, tmp_path_factory):
    with deployed(postgres_servers, tmp_path_factory.mktemp("other")) as deployment:
        assert deployment.run("load", "seed", "--wallets=2").returncode == 0
        yield deployment.database


def test_an_api_of_another_seeded_ledger_gets_no_purchase(plain_ledger, other_ledger):
    before = plain_ledger.database.value(PURCHASES)
    urls = {"database_url": other_ledger.service_url, "admin_database_url": other_ledger.admin_url}
    result = plain_ledger.deployment.run("load", "drill", SPARE, **urls)
    assert "It answered from another ledger" in result.stderr
    assert plain_ledger.database.value(PURCHASES) == before


@pytest.mark.parametrize("command", [("drill", SPARE), ("relay",)])
def test_the_owner_of_another_ledger_is_refused(plain_ledger, other_ledger, command):
    if command == ("relay",):
        pytest.importorskip("confluent_kafka")
    run = plain_ledger.deployment.run
    assert "two ledgers" in run("load", *command, admin_database_url=other_ledger.admin_url).stderr


def test_a_job_that_ends_at_once_still_has_a_latency(plain_ledger, monkeypatch):
    environment = plain_ledger.deployment.environment
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    timings = send_until(HttpUrl(environment["BOLSO_API_URL"]), "load", 50, 10, lambda: True)
    assert len(timings.until_answered) == 1
