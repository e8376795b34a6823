"""`capacity` and `scale-out` from end to end."""

import json

import pytest

from sharding.local.cpu_caps import MOUNT, cpu_caps
from sharding.local.installation import LocalClusterError
from tests.conftest import NO_CITUS
from tests.loadtests.runs import LAX, report_in
from tests.support.clusters import machine_has_citus

pytestmark = pytest.mark.drill


def load(ledger, out, *arguments):
    done = ledger.deployment.run("load", *map(str, arguments), f"--out={out}")
    assert done.returncode == 0, done.stderr
    return report_in(out)


@pytest.fixture(scope="module")
def measured(plain_ledger, tmp_path_factory):
    """The JSON file of a search that ends at its ceiling."""
    out = tmp_path_factory.mktemp("capacity")
    search = ("--rate=40", "--max-rate=80", "--duration=3", *LAX)
    load(plain_ledger, out, "capacity", *search, "--cardholders=5000000")
    return next(out.glob("*.json"))


def test_capacity_keeps_what_it_measured_apart_from_what_it_projects(measured):
    report = json.loads(measured.read_text())
    found = report["measured"]
    assert [step["rate"] for step in found["steps"]] == [40, 80]
    assert (found["found_the_limit"], "--max-rate" in found["bottleneck"]) == (False, True)
    costs = found["model"]["points"][-1]["costs"]
    assert min(costs[role]["microseconds"] for role in ("api", "worker")) > 0
    assert (
        min(found["footprint"]["wal_bytes_per_request"], *found["footprint"]["stored"].values()) > 0
    )
    assert report["projected"]["peak_purchases_per_second"] == 1042
    assert "The disk is a rough figure" in measured.with_suffix(".html").read_text()


def test_an_earlier_measurement_sizes_again_with_no_load(plain_ledger, measured, tmp_path):
    count = "SELECT count(*) FROM ledger_events"
    before = plain_ledger.database.value(count)
    again = load(plain_ledger, tmp_path, "capacity", "--from", measured, "--peak-rate=100000")
    assert again["projected"]["workers"] > json.loads(measured.read_text())["projected"]["workers"]
    assert plain_ledger.database.value(count) == before


def test_an_objective_that_nothing_meets_is_an_error(plain_ledger, tmp_path):
    search = ("--rate=2", "--duration=3", "--p99-ms=0.01", f"--out={tmp_path}")
    done = plain_ledger.deployment.run("load", "capacity", *search)
    assert (done.returncode, "Even 2 a second missed" in done.stderr) == (1, True)


@pytest.mark.skipif(not machine_has_citus(), reason=NO_CITUS)
def test_scale_out_caps_its_own_clusters_and_leaves_nothing(plain_ledger, tmp_path):
    arguments = (
        "scale-out",
        "--workers=1",
        "--cores=0.5",
        "--wallets=50",
        "--rounds=1",
        "--duration=1",
    )
    try:
        with cpu_caps():
            pass
    except LocalClusterError:
        assert (
            "Delegate=yes"
            in plain_ledger.deployment.run("load", *arguments, f"--out={tmp_path}").stderr
        )
        pytest.skip("this user may not cap a process's CPU")
    groups = set(MOUNT.glob("cpu/**/bolso-*"))
    plain, citus = load(plain_ledger, tmp_path, *arguments)["peaks"]
    assert (plain["topology"]["shards"], citus["topology"]["shards"]) == (0, 32)
    assert plain["topology"]["worker_cores"] == citus["topology"]["worker_cores"] == 0.5
    assert citus["over_plain"] == round(citus["per_second"] / plain["per_second"], 2)
    assert citus["approvals_checked"] > 50
    assert set(MOUNT.glob("cpu/**/bolso-*")) <= groups
