"""Puts each test in one tier: `rules`, `service` or `drill`."""

import os

import pytest

from sharding.local.children import Children

# With these, a test gets a server. So it does with a fixture that asks for `tmp_path_factory`,
# since that is where servers keep their data.
SERVER_FIXTURES = {"engine", "brokers", "redis_server", "dev", "bolso", "way"}
MAX_WORKERS = 8

# Like `both_engines`, for a test whose run on Citus is too slow for the service tier.
citus_in_drills = pytest.mark.parametrize(
    "engine", ["postgres", pytest.param("citus", marks=pytest.mark.drill)]
)


def pytest_configure(config):
    config.addinivalue_line("markers", "rules: needs no server, as its fixtures show")
    config.addinivalue_line("markers", "service: needs a server; set it if no fixture shows that")


def _needs_a_server(item):
    fixtures = item._fixtureinfo.name2fixturedefs
    return not SERVER_FIXTURES.isdisjoint(item.fixturenames) or any(
        "tmp_path_factory" in definition.argnames
        for name, (*_, definition) in fixtures.items()
        if name not in ("tmp_path", "cleanup")
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    drills = []
    for item in items:
        if item.get_closest_marker("drill"):
            drills.append(item)
        elif not item.get_closest_marker("service"):
            item.add_marker("service" if _needs_a_server(item) else "rules")
    if _leaves_out_drills(config):
        config.hook.pytest_deselected(items=drills)
        items[:] = [item for item in items if item not in drills]


def _leaves_out_drills(config):
    return not config.option.markexpr and not any("::" in argument for argument in config.args)


def pytest_report_header(config):
    if _leaves_out_drills(config):
        return "drills: left out, unless you pass `-m drill` or name one as FILE::TEST"


def pytest_xdist_auto_num_workers():
    """One more than the cores, since tests often wait. Each worker starts its own databases."""
    return min(os.cpu_count() + 1, MAX_WORKERS)


@pytest.fixture(autouse=True)
def no_database_in_the_rule_tier(request):
    def refuse(*_, **__):
        pytest.fail("This test starts a server by itself, so mark it `service` or `drill`.")

    with pytest.MonkeyPatch.context() as patch:
        if request.node.get_closest_marker("rules"):
            patch.setattr(Children, "start", refuse)
        yield
