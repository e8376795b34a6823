"""Checks what online moves and the write path depend on, and says how to fix each fault."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg import sql

from sharding.cluster.coordinator import ClusterError, Coordinator, RegisteredNode
from sharding.cluster.findings import Finding
from sharding.cluster.server_checks import SERVER_FACTS, check_server
from sharding.shard_map import Node

MAX_CLOCK_SKEW_SECONDS = 1

_CLOCK = "SELECT extract(epoch FROM clock_timestamp())"
_CITUS = """
    SELECT current_setting('citus.version', true) AS library, extversion, default_version
    FROM pg_available_extensions LEFT JOIN pg_extension ON extname = name WHERE name = 'citus'
"""
_METADATA = r"""
    SELECT
        (SELECT sum(hashtext(concat_ws(' ', shardid, shardminvalue, nodename, nodeport)))
        FROM pg_dist_shard JOIN pg_dist_placement USING (shardid) JOIN pg_dist_node USING (groupid)
        WHERE noderole = 'primary') AS digest,
        ARRAY(
            SELECT relname FROM pg_class
            WHERE relkind IN ('r', 'p') AND relnamespace = 'public'::regnamespace
                AND to_regclass(substring(relname FROM '^(.*)_\d{6,}$'))
                    IN (SELECT logicalrelid FROM pg_dist_partition)
                AND substring(relname FROM '_(\d+)$')::numeric NOT IN (
                    SELECT shardid FROM pg_dist_placement JOIN pg_dist_local_group USING (groupid))
            ORDER BY 1) AS orphans
"""
# Citus's check of the whole cluster would wait for minutes for a node that is frozen.
_FAILED_LOGINS = sql.SQL("""
    SELECT host, port FROM unnest({}::text[], {}::integer[]) AS targets (host, port)
    WHERE NOT citus_check_connection_to_node(host, port)
""")
_WITHOUT_KEYS = """
    SELECT logicalrelid::text FROM pg_dist_partition JOIN pg_class ON pg_class.oid = logicalrelid
    WHERE colocationid = (
            SELECT colocationid FROM pg_dist_partition WHERE logicalrelid = %s::regclass)
        AND relkind = 'r' AND NOT EXISTS (
            SELECT FROM pg_index WHERE indrelid = logicalrelid
                AND (indisreplident OR indisprimary AND relreplident = 'd'))
"""


def examine(coordinator: Coordinator, roles: Sequence[str]) -> list[Finding]:
    """Nodes log in to each other as the current user, and as each of `roles`."""
    if not coordinator.is_distributed():
        facts = coordinator.ask_here(SERVER_FACTS)[0]
        return [
            *check_server("server", facts, sharded=False),
            *_check_own_clock(coordinator, "server"),
        ]
    members = coordinator.registered_nodes()
    findings, reachable = list(_check_own_clock(coordinator, str(members[0].node))), []
    for member in members:
        found = examine_node(coordinator, member.node)
        findings += found
        if not any(finding.check in ("reachable", "citus_version") for finding in found):
            reachable.append(member)
    findings += _check_metadata(coordinator, reachable)
    findings += _check_logins(coordinator, roles, [member.node for member in reachable])
    here = str(members[0].node)
    for (name,) in coordinator.rows(_WITHOUT_KEYS, coordinator.table):
        problem = f"{name} moves with the shards and has no primary key, so no move can be online."
        findings.append(Finding("keys", "error", here, problem, "Give it a primary key."))
    if job := coordinator.value(
        "SELECT job_id FROM pg_dist_background_job WHERE finished_at IS NULL"
        " AND state IN ('scheduled', 'running', 'cancelling', 'failing')"
    ):
        problem = f"Citus is running its background job {job}, which may move shards."
        fix = "Wait for it, or: SELECT citus_rebalance_stop();"
        findings.append(Finding("background_jobs", "error", here, problem, fix))
    return findings


def examine_node(coordinator: Coordinator, node: Node) -> list[Finding]:
    """This also works for a node that has not joined the cluster yet."""
    name, facts = str(node), coordinator.ask([node], SERVER_FACTS)[node]
    if isinstance(facts, ClusterError):
        database, user = coordinator.connection.info.dbname, coordinator.connection.info.user
        fix = (
            f"Start it, with a database {database}. Let {user} log in there from the coordinator: "
            "see its pg_hba.conf and its certificate, and the coordinator's pg_dist_authinfo."
        )
        return [Finding("reachable", "error", name, str(facts), fix)]
    findings = list(check_server(name, facts[0], sharded=True))

    [ours], theirs = coordinator.ask_here(_CITUS), coordinator.ask([node], _CITUS)[node]
    citus: dict[str, Any] = theirs[0] if isinstance(theirs, list) and theirs else {}
    if citus.get("library") != ours["library"]:
        runs = citus.get("library") or "nothing"
        problem = f"The coordinator runs Citus {ours['library']}, and this node {runs}."
        fix = "Install the same release, put citus in shared_preload_libraries, and restart."
        findings.append(Finding("citus_version", "error", name, problem, fix))
    elif citus["extversion"] not in (None, citus["default_version"]):
        problem = (
            f"Its extension is at {citus['extversion']}, and its library at {ours['library']}."
        )
        findings.append(
            Finding("citus_version", "error", name, problem, "ALTER EXTENSION citus UPDATE;")
        )

    if skew := _clock_skew(
        lambda: coordinator.value(_CLOCK), lambda: coordinator.must_run_on(node, _CLOCK)
    ):
        problem = f"Its clock is {skew} the coordinator's, so one of them stamps events wrongly."
        findings.append(Finding("clock_skew", "error", name, problem, "Run NTP on every node."))
    return findings


def _check_own_clock(coordinator: Coordinator, name: str) -> Iterator[Finding]:
    """This is only a warning, since the wrong clock may be this machine's."""
    if skew := _clock_skew(time.time, lambda: coordinator.value(_CLOCK)):
        problem = f"Its clock is {skew} this machine's."
        fix = "Run NTP on every node, and wherever Bolso runs."
        yield Finding("clock_skew", "warning", name, problem, fix)


def _clock_skew(read_ours: Callable[[], Any], read_theirs: Callable[[], Any]) -> str | None:
    started, ours = time.monotonic(), float(read_ours())
    ahead = float(read_theirs()) - ours
    # The other clock was read at an unknown moment of the round trip, so allow for all of it.
    seconds = max(-ahead, ahead - (time.monotonic() - started))
    if seconds <= MAX_CLOCK_SKEW_SECONDS:
        return None
    return f"{seconds:,.0f} s {'ahead of' if ahead > 0 else 'behind'}"


def _check_metadata(coordinator: Coordinator, members: list[RegisteredNode]) -> Iterator[Finding]:
    digest = coordinator.ask_here(_METADATA)[0]["digest"]
    answers = coordinator.ask([member.node for member in members], _METADATA)
    for member in members:
        name, answer = str(member.node), answers[member.node]
        facts = answer[0] if isinstance(answer, list) else {"digest": None, "orphans": []}
        if not (member.active and member.synced) or facts["digest"] != digest:
            problem = "Its copy of the shard map is not the coordinator's, or it is not active."
            fix = sql.SQL("SELECT citus_activate_node({}, {});").format(*member.node).as_string()
            yield Finding("metadata_sync", "error", name, problem, f"On the coordinator: {fix}")
        elif orphans := facts["orphans"]:
            problem = f"{len(orphans)} of its tables are no shard of its own, such as {orphans[0]}."
            fix = (
                "Between moves, on the coordinator: CALL citus_cleanup_orphaned_resources();"
                " Drop any that are left."
            )
            yield Finding("orphaned_shards", "warning", name, problem, fix)


def _check_logins(
    coordinator: Coordinator, roles: Sequence[str], nodes: list[Node]
) -> Iterator[Finding]:
    query = _FAILED_LOGINS.format([n.host for n in nodes], [n.port for n in nodes]).as_string()
    for role in dict.fromkeys([coordinator.connection.info.user, *roles]):
        # This needs a new session, since Citus would reuse connections that it made earlier.
        with Coordinator.at(coordinator.url, coordinator.table) as session:
            try:
                with session.connection.transaction():
                    session.rows(sql.SQL("SET LOCAL ROLE {}").format(sql.Identifier(role)))
                    answers = session.ask(nodes, query)
            except psycopg.errors.InsufficientPrivilege:
                problem = f"The logins of {role} were not checked."
                fix = f"GRANT {role} TO {coordinator.connection.info.user};"
                yield Finding("authentication", "warning", "all", problem, fix)
                continue
        failed: dict[Node, list[str]] = {}
        for source, answer in answers.items():
            if isinstance(answer, ClusterError):
                # The coordinator could not log in there to ask.
                failed.setdefault(coordinator.registered_nodes()[0].node, []).append(str(source))
            elif answer:
                failed.setdefault(source, []).extend(str(Node(**target)) for target in answer)
        for source, targets in failed.items():
            problem = f"It can't log in to {', '.join(dict.fromkeys(targets))} as {role}."
            fix = (
                f"Put the password of {role} in its pg_dist_authinfo, and check the others' "
                "pg_hba.conf. For Bolso's own roles, `bolso migrate` does the first."
            )
            yield Finding("authentication", "error", str(source), problem, fix)
