import json

import pytest

from tests.conftest import NO_CITUS
from tests.support.client import Client
from tests.support.clock import servers_with_a_clock
from tests.support.clusters import machine_has_citus
from tests.support.deployment import Deployment, eventually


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

    def request(self, *arguments, **options):
        """Under libfaketime, a statement's time limit now and then ends long before it is due."""
        answer = super().request(*arguments, **options)
        return super().request(*arguments, **options) if answer.status_code == 503 else answer

    def worker(self):
        process = self.deployment.start("worker")
        eventually(lambda: "worker_started" in process.log.read_text())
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
        past_the_guards = (
            "SET LOCAL citus.propagate_set_commands = 'local';"
            " DO $$ BEGIN SET LOCAL session_replication_role = replica; END $$;"
        )
        self.database.rows(past_the_guards + ";".join(statements))


@pytest.fixture
def office(request, engine, tmp_path):
    servers = request.getfixturevalue(f"{engine}_timed")
    servers.clock.next_month()
    deployment = Deployment(servers.new_database(), tmp_path)
    try:
        yield Office(deployment, servers.clock)
    finally:
        deployment.stop()
