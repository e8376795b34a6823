"""The drills, for real and small: Patroni, etcd and Citus."""

import json
import subprocess

import pytest

from app.local.deployment import BOLSO
from sharding.local.installation import LocalClusterError
from sharding.local.region import check_programs

pytestmark = pytest.mark.drill


def drill(*arguments):
    try:
        check_programs()
    except LocalClusterError as error:
        pytest.skip(f"FAILOVER WAS NOT TESTED. {error}")
    command = [*BOLSO, "load", *arguments, "--rate=20", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_no_acknowledged_write_is_lost_with_a_primary():
    faults = ["worker-switchover", "coordinator-crash", "worker-loss"]
    result = drill("failover", "--workers=1", *(f"--fault={fault}" for fault in faults))
    found = [(each["fault"], each["lost"], each["doubled"]) for each in result["failovers"]]
    assert found == [(fault, 0, 0) for fault in faults]
    counts = [each["acknowledged"] for each in result["failovers"]]
    assert 0 < counts[0] < counts[1] < counts[2]


def test_a_standby_that_lost_unevenly_is_promoted_and_repaired():
    result = drill("promotion", "--stall=1")
    assert 0 < result["lost"] < result["acknowledged"]
    assert result["repaired"]["order_lost"] > 0
    assert result["faults_before_repair"] > result["faults_after_repair"] == 0
