import json
import shutil
import warnings
from contextlib import ExitStack

import pytest
from docker.errors import DockerException

from loadtests.harness.kafka import built_in_brokers
from sharding.local.ports import HOST, free_port
from tests.app.events.consumers import Receiver, RedisServer, Topic
from tests.support.client import Client
from tests.support.deployment import eventually


class Ledger(Client):
    """A ledger of the test's own, with an API and no worker."""

    def worker(self, **settings):
        return self.deployment.start("worker", **settings)

    def events(self, *arguments, **settings):
        result = self.deployment.run("events", *arguments, **settings)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    def refusal(self, *arguments, **settings):
        result = self.deployment.run("events", *arguments, **settings)
        assert result.returncode != 0
        assert "Traceback" not in result.stderr
        return result.stderr

    def wait_for(self, check):
        """For a check that runs a command, which costs too much to repeat at once."""
        return eventually(check, pause=0.5)

    def wait_for_relays(self, count):
        self.wait_for(lambda: [s["relays"] for s in self.events("status", "--json")] == [count])

    def spenders(self, count):
        employer = self.employer()
        return [self.give(self.holder(employer), meal=1_000_000) for _ in range(count)]

    def waiting(self):
        return self.database.value("SELECT count(*) FROM outbox")

    def wait_until_empty(self):
        eventually(lambda: not self.waiting(), seconds=180)


@pytest.fixture
def new_ledger(deploy):
    def make(servers, **settings):
        deployment = deploy(servers)
        return Ledger(deployment, [deployment.start_api(**settings).url])

    return make


@pytest.fixture
def ledger(new_ledger, servers):
    return new_ledger(servers)


@pytest.fixture
def plain_ledger(new_ledger, postgres_servers):
    """For what does not depend on shards."""
    return new_ledger(postgres_servers)


@pytest.fixture
def new_receiver():
    receivers = []
    yield lambda: receivers.append(Receiver()) or receivers[-1]
    for receiver in receivers:
        receiver.close()


@pytest.fixture
def receiver(new_receiver):
    return new_receiver().listen()


def _container_brokers(stack):
    from testcontainers.community.kafka import KafkaContainer

    container = KafkaContainer().with_kraft().with_env("KAFKA_NUM_PARTITIONS", "4")
    # Otherwise it would be published on every address.
    container.ports[str(container.port)] = (HOST, free_port())
    return stack.enter_context(container).get_bootstrap_server()


@pytest.fixture(scope="session")
def brokers():
    """A real broker where Docker runs, and otherwise librdkafka's built-in cluster."""
    with ExitStack() as stack:
        address = None
        if shutil.which("docker"):
            try:
                address = _container_brokers(stack)
            except (DockerException, OSError) as error:
                warnings.warn(f"No real Kafka broker: {error}", stacklevel=1)
        yield address or stack.enter_context(built_in_brokers())[0]


@pytest.fixture
def topic(brokers):
    topic = Topic(brokers)
    yield topic
    topic.consumer.close()


@pytest.fixture
def redis_server(tmp_path):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    return RedisServer(tmp_path)
