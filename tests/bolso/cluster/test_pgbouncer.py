"""Every connection goes through PgBouncer's transaction pooling: ours, and those between nodes."""

from contextlib import ExitStack
from functools import cache

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from psycopg.rows import dict_row

from tests.support.client import expect
from tests.support.deployment import eventually
from tests.support.pooler import PGBOUNCER, start_pooler
from tests.support.traffic import Traffic

pytestmark = [
    pytest.mark.drill,
    pytest.mark.both_engines,
    pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed"),
]
only_citus = pytest.mark.parametrize("engine", ["citus"])

LEFT_IN_SESSION = """
    SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val
        AND name <> 'application_name'
    UNION ALL SELECT 'a role' WHERE current_user <> session_user
    UNION ALL SELECT 'a tenant' WHERE current_setting('bolso.tenant', true) <> ''
    UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT name FROM pg_prepared_statements
    UNION ALL SELECT name FROM pg_cursors WHERE is_holdable
"""


@pytest.fixture(autouse=True)
def poolers(cluster):
    """Their ports. It comes before `api`, so that Bolso's processes connect through them."""
    return start_poolers(cluster)


@cache
def start_poolers(cluster):
    servers = cluster.local.servers[:3]
    ports = [start_pooler(server, cluster.local.children) for server in servers]
    for number in range(3 * cluster.database.is_citus):
        for server, port in zip(servers, ports, strict=True):
            insert = "INSERT INTO pg_dist_poolinfo SELECT nodeid, %s FROM pg_dist_node"
            cluster.on(number, f"{insert} WHERE nodeport = %s", [f"port={port}", server.port])
    for name in ("BOLSO_DATABASE_URL", "BOLSO_ADMIN_DATABASE_URL"):
        environment = cluster.deployment.environment
        environment[name] = make_conninfo(environment[name], port=ports[0])
    return ports


def left_in_sessions(url):
    """Each open transaction has a backend of its own, so this visits all that are idle."""
    with ExitStack() as stack:
        sessions = [stack.enter_context(psycopg.connect(url)) for _ in range(20)]
        return {name for session in sessions for (name,) in session.execute(LEFT_IN_SESSION)}


@only_citus
def test_migrate_works_on_a_backend_that_citus_has_just_used(cluster):
    url = cluster.deployment.environment["BOLSO_ADMIN_DATABASE_URL"]
    left_in_sessions(make_conninfo(url, application_name="citus_internal gpid=20000000001"))
    result = cluster.deployment.run("migrate")
    assert result.returncode == 0, result.stderr


def test_the_service_and_commands_work_and_leave_nothing_in_a_session(
    cluster, poolers, api, holders
):
    mine, other = holders
    with Traffic(api, holders).flowing():
        for command in ("migrate", "verify", "cluster doctor", "cluster status --seconds=1"):
            result = cluster.deployment.run(*command.split())
            assert result.returncode == 0, result.stdout + result.stderr
        mistyped = make_conninfo(cluster.database.service_url, port=poolers[0], password="mistyped")
        assert "not its password" in cluster.deployment.run("migrate", database_url=mistyped).stderr
        expect(api.get("/v1/cluster"), 200)
        expect(api.get("/v1/reports/trial-balance"), 200)
        assert api.set_program().is_success
        token = cluster.deployment.token("cardholder", wallet_id=mine.wallet)
        for _ in range(4):
            assert expect(api.get(f"/v1/wallets/{mine.wallet}/statement", token), 200)["data"]
            assert api.get(f"/v1/wallets/{other.wallet}/statement", token).is_client_error
    waiting = "SELECT FROM funding_pages WHERE credited_at IS NULL"
    eventually(lambda: not cluster.database.rows(waiting))
    for port in poolers:
        assert left_in_sessions(make_conninfo(cluster.database.service_url, port=port)) == set()
        console = make_conninfo(cluster.database.admin_url, port=port, dbname="pgbouncer")
        with psycopg.connect(console, autocommit=True, cursor_factory=psycopg.ClientCursor) as c:
            c.row_factory = dict_row
            assert "bolso" in [client["application_name"] for client in c.execute("SHOW CLIENTS")]
    assert left_in_sessions(make_conninfo(cluster.database.admin_url, port=poolers[0])) == set()


def test_what_needs_a_session_is_refused_in_transaction_pooling_only(cluster, poolers, tmp_path):
    run = cluster.deployment.run
    for command in (
        ("cluster", "backup", str(tmp_path / "backup"), "--yes"),
        ("cluster", "rebalance", "--yes"),
        ("archive", f"--dir={tmp_path}", "--yes"),
        ("rebuild",),
    ):
        result = run(*command)
        assert (result.returncode, "transaction pooling" in result.stderr) == (1, True), result
    url = make_conninfo(cluster.database.admin_url, port=poolers[0], dbname="by_session")
    result = run("cluster", "restore-point", "--yes", admin_database_url=url)
    assert result.returncode == 0, result.stderr


@only_citus
def test_a_shard_moves_while_purchases_come_through_the_poolers(cluster, api, holders):
    holder = holders[0]
    [target] = {cluster.address(1), cluster.address(2)} - {
        f"127.0.0.1:{cluster.place_of(holder.uuid)[1]}"
    }
    move = ("cluster", "isolate", holder.wallet, f"--to={target}", "--yes")
    with Traffic(api, holders).flowing():
        result = cluster.deployment.run(*move, admin_database_url=cluster.database.admin_url)
        assert result.returncode == 0, result.stderr
    assert cluster.json("locate", holder.wallet)["node"] == target
    assert len(cluster.on(0, "TABLE pg_dist_poolinfo")) == 3
    assert cluster.deployment.run("verify").returncode == 0
