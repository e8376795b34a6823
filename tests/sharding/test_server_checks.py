"""What the doctor makes of one server's settings. Other tests read them from a real server."""

import pytest

from sharding.cluster.server_checks import check_server

GOOD = {
    **dict.fromkeys(("fsync", "synchronous_commit", "full_page_writes"), "on"),
    **dict.fromkeys(("max_replication_slots", "max_wal_senders", "max_worker_processes"), "32"),
    "max_logical_replication_workers": "4",
    "max_prepared_transactions": "600",
    "synchronous_standby_names": "",
    "wal_level": "logical",
}


def findings(sharded=True, **settings):
    facts = {"settings": GOOD | settings, "workers": 3, "senders": 0}
    facts |= {name: [] for name in ("async_committers", "slots", "prepared", "idle")}
    return list(check_server("node", facts, sharded))


@pytest.mark.parametrize(
    ("name", "value", "check", "severity"),
    [
        ("fsync", "off", "durability", "error"),
        ("synchronous_commit", "off", "durability", "error"),
        ("full_page_writes", "off", "durability", "error"),
        ("wal_level", "replica", "wal_level", "error"),
        ("max_replication_slots", "1", "slots", "error"),
        ("max_wal_senders", "0", "slots", "error"),
        ("max_worker_processes", "4", "worker_processes", "error"),
        ("max_logical_replication_workers", "0", "worker_processes", "error"),
        ("max_prepared_transactions", "0", "prepared_transactions", "error"),
        ("output_plugin_libraries", "citus", "output_plugins", "error"),
        ("output_plugin_libraries", "pgoutput", "output_plugins", "warning"),
    ],
)
def test_a_bad_setting_is_one_finding_and_its_fix_removes_it(name, value, check, severity):
    [finding] = findings(**{name: value})
    assert (finding.check, finding.severity) == (check, severity)
    fixed = finding.fix.removeprefix(f"ALTER SYSTEM SET {name} = ").partition(";")[0]
    assert findings(**{name: fixed}) == []


def test_plain_postgresql_needs_durability_but_nothing_for_moves():
    found = findings(sharded=False, wal_level="replica", max_wal_senders="0", fsync="off")
    assert [finding.check for finding in found] == ["durability"]
