import json

import pytest

from tests.conftest import NO_CITUS
from tests.support.client import Client
from tests.support.clock import servers_with_a_clock
from tests.support.clusters import PAST_THE_GUARDS, machine_has_citus
from tests.support.deployment import eventually


@pytest.fixture(scope="session")
def postgres_timed(tmp_path_factory):
    with servers_with_a_clock(tmp_path_factory.mktemp("timed"), workers=0) as servers:
        yield servers


@pytest.fixture(scope="session")
def citus_timed(tmp_path_factory):
    if not machine_has_citus():
        pytest.skip(f"{NO_CITUS}, and a container's clock can't be set")
    with servers_with_a_clock(tmp_path_factory.mktemp("timed"), workers=2) as servers:
        yield servers


class Office(Client):
    """A ledger of the test's own, with a clock, and a worker only when the test starts one."""

    def __init__(self, deployment, clock):
        super().__init__(deployment, [deployment.start_api().url])
        self.clock = clock

    def worker(self):
        process = self.deployment.start("worker")
        eventually(lambda: "worker_started" in process.log.read_text(), pause=0.02)
        return process

    def stop(self, process):
        process.kill()
        process.wait()

    def bolso(self, *arguments):
        done = self.deployment.run(*map(str, arguments), "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def fails(self, *arguments):
        done = self.deployment.run(*map(str, arguments))
        assert done.returncode == 1, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    def tamper(self, *statements):
        """As a superuser who gets past the triggers."""
        self.database.rows(PAST_THE_GUARDS + ";".join(statements))


@pytest.fixture
def timed_servers(request, engine):
    """Their clock is at the first morning of a month."""
    servers = request.getfixturevalue(f"{engine}_timed")
    servers.clock.reset()
    return servers


@pytest.fixture
def office(timed_servers, deploy):
    return Office(deploy(timed_servers), timed_servers.clock)
