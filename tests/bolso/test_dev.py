import json
import os
import shlex
import signal
import socket
import subprocess
from contextlib import suppress

import httpx
import psutil
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from sharding.local.installation import find_installation
from tests.support.clusters import machine_has_citus, rows

LUNCH = 3590


def printed_purchase(dev):
    """Sends what the printed curl would, on a machine that may have no curl."""
    [line] = [line for line in dev.output.splitlines() if line.startswith("curl ")]
    _, url, *words = shlex.split(line)
    options = list(zip(words[::2], words[1::2], strict=True))
    headers = dict(value.split(": ") for flag, value in options if flag == "-H")
    body = dict(options)["-d"]
    return lambda: httpx.post(url, headers=headers, content=body, trust_env=False, timeout=60)


def approve(purchase):
    # On a busy machine a 503 is a right answer, and repeating is safe.
    answer = next((a for _ in range(10) if (a := purchase()).status_code != 503), None)
    assert answer is not None
    assert (answer.status_code, answer.json()["approved_amount"]) == (201, LUNCH)
    return answer


def press_ctrl_c(dev):
    os.killpg(dev.process.pid, signal.SIGINT)


def assert_stops_cleanly(dev):
    assert dev.process.wait(120) == 0, dev.output
    assert dev.processes() == []
    assert "Traceback" not in dev.output


def assert_needs_password(url):
    assert rows(url, "SELECT 1") == [(1,)]
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(url, password="a guess")


@pytest.mark.drill
def test_data_survives_every_way_of_stopping(dev):
    def kill_supervisor():
        dev.process.kill()
        dev.process.wait()
        assert dev.processes()

    def stop():
        press_ctrl_c(dev)
        assert_stops_cleanly(dev)

    dev.start("--workers=0")
    assert "running on one plain PostgreSQL" in dev.output
    for end in (stop, kill_supervisor, dev.kill_everything):
        purchase = printed_purchase(dev)
        first = approve(purchase)
        end()
        dev.start()
        again = approve(purchase)
        assert (again.headers["Idempotent-Replayed"], again.json()) == ("true", first.json())
    stop()


@pytest.mark.drill
@pytest.mark.skipif(not machine_has_citus(), reason="`bolso dev` needs the machine's Citus")
def test_a_cluster_with_a_spare_node_and_two_api_processes(dev):
    dev.start("--spare=1", "--processes=2")
    assert "with a coordinator and 2 workers" in dev.output
    purchase = printed_purchase(dev)
    first = approve(purchase)

    dev.kill_everything()
    dev.start("--processes=2")
    again = approve(purchase)
    assert (again.headers["Idempotent-Replayed"], again.json()) == ("true", first.json())

    admin = dev.settings["BOLSO_ADMIN_DATABASE_URL"]
    host, spare = dev.settings["BOLSO_SPARE_NODES"].split(":")
    joined = [port for (port,) in rows(admin, "SELECT nodeport FROM pg_dist_node")]
    assert len({*joined, int(spare)}) == 4
    for port in (*joined, spare):
        assert_needs_password(psycopg.conninfo.make_conninfo(admin, port=port))
    rows(admin, "SELECT citus_add_node(%s, %s::integer)", [host, spare])

    # Twice, as an impatient user would.
    press_ctrl_c(dev)
    press_ctrl_c(dev)
    assert_stops_cleanly(dev)


def test_it_is_private_and_alone_in_its_folder(dev, bolso):
    dev.start("--workers=0", "--no-demo")
    assert "curl" not in dev.output
    urls = [dev.settings[f"BOLSO_{name}_URL"] for name in ("DATABASE", "ADMIN_DATABASE")]
    assert rows(urls[1], "SELECT count(*) FROM wallets") == [(0,)]
    for url in urls:
        assert_needs_password(url)

    secrets = [conninfo_to_dict(url)["password"] for url in urls] + ["PRIVATE KEY"]
    for path in dev.folder.iterdir():
        if path.stat().st_mode & 0o077:
            assert not any(secret in path.read_text() for secret in secrets), path
    commands = " ".join(word for p in dev.processes() for word in p.as_dict()["cmdline"] or [])
    assert not any(secret in dev.output + commands for secret in secrets)
    ports = {dev.port, int(conninfo_to_dict(urls[0])["port"])}
    listening = {c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN}
    assert {address.ip for address in listening if address.port in ports} == {"127.0.0.1"}

    [line] = [line for line in dev.output.splitlines() if line.startswith("  Settings")]
    script = f"{line.removeprefix('  Settings')}; bolso token --role=auditor --subject=me"
    token = subprocess.check_output(script, shell=True, text=True).strip()
    assert (dev.folder / ".gitignore").read_text() == "*\n"

    second = bolso("dev", "--dir", dev.folder)
    assert second.returncode == 1
    assert "already running" in second.stderr
    answer = httpx.get(
        f"{dev.settings['BOLSO_API_URL']}/v1/reports/trial-balance",
        headers={"Authorization": f"Bearer {token}"},
        trust_env=False,
        timeout=60,
    )
    assert answer.status_code == 200


@pytest.mark.drill
@pytest.mark.parametrize("starting", ["initdb", "serve"])
def test_ctrl_c_during_start_up_leaves_no_process(dev, starting):
    def has_begun():
        if starting == "initdb":
            return (dev.folder / "node-0.log").exists()
        with suppress(psutil.NoSuchProcess):
            return any(
                "serve" in (p.as_dict(["cmdline"])["cmdline"] or []) for p in dev.processes()
            )

    dev.launch("--workers=0", "--no-demo", "--processes=2")
    dev.wait_for(has_begun)
    press_ctrl_c(dev)
    assert_stops_cleanly(dev)


def test_a_busy_port_is_refused_before_a_database_is_made(dev, bolso):
    with socket.create_server(("127.0.0.1", dev.port)):
        result = bolso("dev", "--dir", dev.folder, "--port", dev.port)
    assert result.returncode == 1
    assert result.stderr == f"bolso: Port {dev.port} is in use. Choose another with --port.\n"
    assert not list(dev.folder.glob("node-*"))


def test_a_folder_keeps_its_shape(dev, bolso):
    dev.folder.mkdir()
    layout = {"major": find_installation().major, "workers": 0, "ports": []}
    secrets = {"password": "one", "service_password": "two"}
    (dev.folder / "cluster.json").write_text(json.dumps(layout | secrets))
    result = bolso("dev", "--dir", dev.folder, "--port", dev.port, "--workers=2")
    assert result.returncode == 1
    assert "was made with --workers 0" in result.stderr


def test_a_missing_postgresql_is_explained(dev, bolso, tmp_path):
    result = bolso("dev", "--dir", dev.folder, "--port", dev.port, postgres_bin=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("bolso: PostgreSQL 15 or later is not installed.")


def test_a_stranger_with_a_recorded_process_id_is_left_alone(dev, bolso):
    """As after a reboot, when the ids in the folder's record belong to others."""
    dev.folder.mkdir()
    with subprocess.Popen(["sleep", "600"], cwd=dev.folder, start_new_session=True) as stranger:
        try:
            (dev.folder / "processes").write_text(f"{stranger.pid} 1000.0 15\n")
            with socket.create_server(("127.0.0.1", dev.port)):
                assert "in use" in bolso("dev", "--dir", dev.folder, "--port", dev.port).stderr
            assert stranger.poll() is None
        finally:
            stranger.kill()
