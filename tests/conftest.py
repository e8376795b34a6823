"""A test that takes `api` or `servers` runs on Citus. With `both_engines`, on PostgreSQL too."""

import pytest
from hypothesis import HealthCheck, settings

from tests.support.client import Client
from tests.support.clusters import local_servers, machine_has_citus
from tests.support.containers import container_servers, why_no_containers
from tests.support.deployment import Deployment
from tests.support.releases import COMMITS, Upgrade, code_of

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

NO_CITUS = "Citus is not installed here"


@pytest.fixture(scope="session")
def postgres_servers(tmp_path_factory):
    with local_servers(tmp_path_factory.mktemp("postgres"), workers=0) as servers:
        yield servers


@pytest.fixture(scope="session")
def citus_servers(tmp_path_factory):
    if machine_has_citus():
        running = local_servers(tmp_path_factory.mktemp("citus"), workers=2)
    elif obstacle := why_no_containers():
        pytest.skip(f"{NO_CITUS}, and {obstacle}")
    else:
        running = container_servers(workers=2)
    with running as servers:
        yield servers


def pytest_generate_tests(metafunc):
    markers = metafunc.definition.iter_markers
    chooses_its_own = any("engine" in mark.args[0] for mark in markers("parametrize"))
    if "engine" in metafunc.fixturenames and any(markers("both_engines")) and not chooses_its_own:
        metafunc.parametrize("engine", ["postgres", "citus"])


@pytest.fixture
def engine():
    return "citus" if machine_has_citus() else "postgres"


@pytest.fixture
def servers(request, engine):
    return request.getfixturevalue(f"{engine}_servers")


def _shared(servers, tmp_path_factory):
    deployment = Deployment(servers.new_database(), tmp_path_factory.mktemp("deployment"))
    try:
        yield Client(deployment.with_two_apis_and_a_worker())
    finally:
        deployment.stop()


@pytest.fixture(scope="session")
def postgres_api(postgres_servers, tmp_path_factory):
    yield from _shared(postgres_servers, tmp_path_factory)


@pytest.fixture(scope="session")
def citus_api(citus_servers, tmp_path_factory):
    yield from _shared(citus_servers, tmp_path_factory)


@pytest.fixture
def api(request, engine):
    """Two API processes and a worker, on a ledger that the tests share."""
    return request.getfixturevalue(f"{engine}_api")


@pytest.fixture(scope="session")
def postgres_own_api(postgres_servers, tmp_path_factory):
    yield from _shared(postgres_servers, tmp_path_factory)


@pytest.fixture(scope="session")
def citus_own_api(citus_servers, tmp_path_factory):
    yield from _shared(citus_servers, tmp_path_factory)


@pytest.fixture
def issuer(request, engine):
    """Like `api`, for tests that change the program. Each starts from the default rules."""
    api = request.getfixturevalue(f"{engine}_own_api")
    program = api.get("/v1/program").json()
    yield api
    assert api.set_program(
        **program | {"pockets": api.get("/v1/program").json()["pockets"], "version": None}
    ).is_success


@pytest.fixture
def deploy(tmp_path_factory):
    """Makes a ledger of the test's own on the given servers, with no process started."""
    deployments = []

    def make(servers):
        deployments.append(Deployment(servers.new_database(), tmp_path_factory.mktemp("own")))
        return deployments[-1]

    yield make
    for deployment in deployments:
        deployment.stop()


@pytest.fixture(params=COMMITS)
def release(request):
    return request.param


@pytest.fixture
def upgrade(servers, release, tmp_path, tmp_path_factory):
    """A ledger that a release made: `serve_old()`, store something, `finish()`, `verify()`."""
    code = code_of(release, tmp_path_factory.getbasetemp())
    upgrade = Upgrade(servers.new_database(), code, tmp_path)
    yield upgrade
    upgrade.stop()


def pytest_terminal_summary(terminalreporter):
    skipped = [r for r in terminalreporter.stats.get("skipped", []) if NO_CITUS in str(r.longrepr)]
    if skipped:
        reason = skipped[0].longrepr[2].removeprefix("Skipped: ")
        terminalreporter.section("SHARDING WAS NOT TESTED", sep="!", red=True, bold=True)
        terminalreporter.line(f"{len(skipped)} tests were skipped: {reason}.", red=True)
