"""Finds connections that leave the machine without verifying the server's certificate."""

import os
from collections.abc import Iterator, Mapping
from ipaddress import ip_address

from psycopg.conninfo import conninfo_to_dict

from sharding.cluster.coordinator import Coordinator
from sharding.cluster.findings import Finding

VERIFIED = "sslmode=verify-full sslrootcert=/path/to/ca.crt"

_FACTS = "SELECT current_setting('citus.node_conninfo', true) AS conninfo"


def check_tls(coordinator: Coordinator, urls: Mapping[str, str]) -> Iterator[Finding]:
    """`urls` maps a setting's name to its URL. Clients use the same URL for each worker."""
    members = coordinator.registered_nodes() if coordinator.is_distributed() else []
    remote = [member for member in members if not _is_local(member.node.host)]
    for name, url in urls.items():
        given = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        hosts = given.get("hostaddr") or given.get("host") or os.environ.get("PGHOST", "")
        reached = [*hosts.split(","), *(m.node.host for m in remote if not m.is_coordinator)]
        mode = given.get("sslmode") or os.environ.get("PGSSLMODE")
        if not all(map(_is_local, reached)) and not _verifies(mode, given.get("sslrootcert")):
            problem = f"{name} does not verify the servers' certificates."
            fix = f"Give it the parameters {VERIFIED.replace(' ', '&')}"
            yield Finding("tls", "warning", "all", problem, fix)
    for node, facts in coordinator.ask_each(_FACTS).items() if remote else ():
        if conninfo_to_dict(facts["conninfo"] or "").get("sslmode") != "verify-full":
            problem = "It does not verify the certificates of the other nodes."
            fix = f"ALTER SYSTEM SET citus.node_conninfo = '{VERIFIED}'; SELECT pg_reload_conf();"
            yield Finding("tls", "warning", node, problem, fix)


def _verifies(mode: str | None, root: str | None) -> bool:
    # With the system's authorities, libpq allows no weaker mode.
    return mode == "verify-full" or root == "system"


def _is_local(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() in ("", "localhost") or host.startswith(("/", "@"))
