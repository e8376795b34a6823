"""Every node takes only TLS, and every connection verifies the node's certificate."""

import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from tests.support.client import Client, expect
from tests.support.traffic import Traffic, holders_on_each_node, patiently

pytestmark = [
    pytest.mark.drill,
    pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed"),
]

ONLY_TLS = "".join(
    f"hostssl {to} all 127.0.0.1/32 scram-sha-256\n" for to in ("all", "replication")
)
# Without `sslcert`, a server that root started would look for one in root's home, and fail.
VERIFYING = "'sslmode=verify-full sslrootcert=ca.crt sslcert=none'"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE"
    for name, more in {
        "ca": "",
        "right": f"{signed} -addext subjectAltName=IP:127.0.0.1",
        "other-name": f"{signed} -addext subjectAltName=DNS:elsewhere.invalid",
        "other-signer": "-addext subjectAltName=IP:127.0.0.1",
    }.items():
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
            f" -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def present(cluster, number, certificates, name):
    folder = cluster.local.servers[number].folder
    files = {"server.crt": f"{name}.crt", "server.key": f"{name}.key", "ca.crt": "ca.crt"}
    for target, source in files.items():
        shutil.copy(certificates / source, folder / target)
        os.chown(folder / target, folder.stat().st_uid, folder.stat().st_gid)
    (folder / "pg_hba.conf").write_text(ONLY_TLS)
    cluster.set_and_restart(number, ssl="on")


@pytest.fixture(scope="module")
def cluster(citus_cluster, certificates):
    cluster = citus_cluster
    for number in range(len(cluster.local.servers)):
        cluster.on(number, f"ALTER SYSTEM SET citus.node_conninfo = {VERIFYING}")
        present(cluster, number, certificates, "right")
    environment, root = cluster.deployment.environment, str(certificates / "ca.crt")
    for name in ("BOLSO_DATABASE_URL", "BOLSO_ADMIN_DATABASE_URL"):
        environment[name] = make_conninfo(
            environment[name], sslmode="verify-full", sslrootcert=root
        )
    return cluster


@pytest.fixture(scope="module")
def api(cluster):
    cluster.deployment.start("worker")
    process = cluster.deployment.start_api()
    client = Client(cluster.deployment, [process.url])
    client.log = process.log
    return client


@pytest.fixture(scope="module")
def impatient_api(cluster):
    return Client(cluster.deployment, [cluster.deployment.start_api(timeout_seconds=2).url])


@pytest.fixture(scope="module")
def holders(api):
    return holders_on_each_node(api, meal=10**6)


def test_everything_works_over_verified_tls(cluster, api, holders, tmp_path):
    logged_before = api.log.read_text()
    with pytest.raises(psycopg.OperationalError, match="no encryption"):
        psycopg.connect(cluster.database.admin_url, sslmode="disable")
    with Traffic(api, holders).flowing():
        assert cluster.deployment.run("migrate").returncode == 0
        cluster.json("add-node", cluster.address(3), "--yes")
        with ThreadPoolExecutor(1) as thread:
            with cluster.replication_paused(3):
                move = thread.submit(cluster.move_to, 3, holders[0].uuid)
                assert "sslmode=verify-full" in cluster.wait_for_subscription(3)
            move.result()
        cluster.json("backup", tmp_path / "backup", "--yes")
    assert "certificate" not in api.log.read_text().removeprefix(logged_before)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("name", ["other-name", "other-signer"])
def test_a_node_with_a_wrong_certificate_is_refused(
    cluster, api, impatient_api, holders, certificates, name
):
    holder = holders[1]
    number = cluster.number_of(cluster.place_of(holder.uuid)[1])
    present(cluster, number, certificates, name)
    try:
        expect(impatient_api.buy(holder.card, 1, external_id=name), 503)
        assert [finding["node"] for finding in cluster.findings("reachable")] == [
            cluster.address(number)
        ]
    finally:
        present(cluster, number, certificates, "right")
    answer = patiently(api.buy, holder.card, 1, external_id=name)
    assert (answer.status_code, "Idempotent-Replayed" in answer.headers) == (201, False)


def test_the_doctor_reports_a_url_that_leaves_the_machine_unverified(cluster):
    # The doctor only reads this URL.
    url = "postgresql://api@db.invalid/bolso?sslmode="
    assert cluster.findings("tls", database_url=f"{url}verify-full") == []
    assert cluster.findings("tls", database_url="postgresql://api@localhost/bolso") == []
    for mode in ("require", "verify-ca"):
        [finding] = cluster.findings("tls", database_url=url + mode)
        assert "BOLSO_DATABASE_URL" in finding["problem"]


def test_a_lax_coordinator_is_reported_and_a_backup_still_verifies(cluster, certificates, tmp_path):
    cluster.set_and_restart(0, citus__node_conninfo=VERIFYING.replace("verify-full", "verify-ca"))
    assert cluster.findings("tls") == []
    # Loopback too, by a name that does not look like it.
    cluster.on(0, "UPDATE pg_dist_node SET nodename = '127.1' WHERE groupid = 1")
    assert [finding["node"] for finding in cluster.findings("tls")] == [cluster.address(0)]
    cluster.on(0, "UPDATE pg_dist_node SET nodename = '127.0.0.1' WHERE groupid = 1")

    present(cluster, 2, certificates, "other-name")
    try:
        assert "does not match host name" in cluster.refusal("backup", tmp_path / "backup", "--yes")
    finally:
        present(cluster, 2, certificates, "right")
        cluster.set_and_restart(0, citus__node_conninfo=VERIFYING)
