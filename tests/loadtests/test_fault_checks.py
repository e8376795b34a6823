"""The parts of the fault campaign that need no server."""

import os

import pytest

from loadtests.faults.availability import AvailabilityCheck
from loadtests.faults.disk import NoDiskError, SmallDisk
from loadtests.faults.findings import TIMING_PROMISES, Findings, Promise
from loadtests.faults.history import TIMED_OUT, Attempt, Fault, Operation


@pytest.mark.parametrize(
    ("shard", "attempt", "broken"),
    [
        (1, Attempt(0, 11, 1.6, 503), set()),
        (2, Attempt(0, 11, 1.6, 503), {Promise.SPARED}),
        (3, Attempt(0, 11, 1.6, 503), set()),
        (1, Attempt(0, 11, 2.1, 503), {Promise.PROMPT}),
        (1, Attempt(0, 30, 0.1, 503), {Promise.SPARED}),
        (2, Attempt(0, 11, 4, TIMED_OUT), TIMING_PROMISES),
        (2, Attempt(1, 11, 4, TIMED_OUT), set()),
    ],
)
def test_only_a_fault_of_what_a_request_needs_excuses_it(shard, attempt, broken):
    faults = [
        Fault("move a shard", ["node-1"], 1, 2, shard=3),
        Fault("kill a Citus worker", ["node-1"], 10, 20),
        Fault("freeze an API process", ["api-1"], 10, 20),
    ]
    check = AvailabilityCheck(faults, {1: "node-1", 2: "node-2", 3: "node-2"}, found := Findings())
    check.run([Operation("op-1", "buy 1", needs=(shard,), attempts=[attempt])])
    assert found.keys() == broken


def test_a_user_who_is_not_root_gets_no_disk_to_fill(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    disk = SmallDisk(tmp_path, 2**20)
    with pytest.raises(NoDiskError, match="only root"):
        disk.mount()
    with pytest.raises(NoDiskError, match="not mounted"), disk.full():
        pass
    assert not list(tmp_path.iterdir())
