"""A Citus cluster in Docker, for a machine that has no Citus of its own."""

import secrets
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache

import docker
import psycopg
from docker.errors import DockerException
from testcontainers.core.container import DockerContainer

from sharding.local.ports import HOST, free_ports
from sharding.local.server import CITUS_SETTINGS, SETTINGS, SUPERUSER
from tests.support.clusters import Servers, rows
from tests.support.deployment import eventually

IMAGE = "citusdata/citus:13.2.0"
# The only one that the image is built for.
PLATFORM = "linux/amd64"


@cache
def why_no_containers():
    """None if Docker can run the image."""
    try:
        client = docker.from_env()
    except DockerException:
        return "Docker does not run"
    with closing(client):
        try:
            trial = client.containers.run(
                IMAGE, entrypoint="true", platform=PLATFORM, network_mode="none", detach=True
            )
            status = trial.wait()["StatusCode"]
            trial.remove(v=True)
        except DockerException as error:
            return f"Docker can't run {IMAGE}: {error}"
    return f"this machine can't run {PLATFORM} images" if status else None


@contextmanager
def container_servers(workers):
    """The nodes share the first one's network, whose ports are published under the same numbers.

    So a worker has one address for Citus and for the tests, and the direct route is tested too.
    """
    password, ports = secrets.token_hex(16), free_ports(1 + workers)
    urls = [f"postgresql://{SUPERUSER}:{password}@{HOST}:{port}/postgres" for port in ports]
    with ExitStack() as stack:
        first = _node(ports[0], password)
        for port in ports:
            # `with_bind_ports` takes no address, and would publish on all of them.
            first.ports[str(port)] = (HOST, port)
        nodes = [stack.enter_context(first)]
        network = f"container:{first.get_wrapped_container().id}"
        nodes += [stack.enter_context(_node(p, password, network_mode=network)) for p in ports[1:]]
        for node, url in zip(nodes, urls, strict=True):
            _wait_until_ready(node.get_wrapped_container(), url)
        yield Servers(urls, [(HOST, port) for port in ports])


def _node(port, password, **options):
    settings = SETTINGS | CITUS_SETTINGS | {"listen_addresses": "*"}
    # The image's entrypoint talks to the server through its socket.
    del settings["unix_socket_directories"]
    return (
        DockerContainer(IMAGE)
        .with_kwargs(platform=PLATFORM, shm_size="256m", **options)
        .with_command(["postgres", *(f"--{name}={value}" for name, value in settings.items())])
        .with_env("PGPORT", str(port))
        .with_env("POSTGRES_PASSWORD", password)
        .with_env("POSTGRES_INITDB_ARGS", "--auth-host=scram-sha-256 --locale=C --encoding=UTF8")
    )


def _wait_until_ready(container, url):
    def answers():
        container.reload()
        assert container.status != "exited", container.logs().decode()
        with suppress(psycopg.OperationalError):
            return rows(url, "SELECT true")

    eventually(answers, seconds=300)
