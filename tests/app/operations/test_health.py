"""Failing nodes are in tests/sharding/test_readiness.py."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.client import expect
from tests.support.deployment import HTTP, eventually


def readiness(server):
    return HTTP.get(f"{server.url}/readyz")


def test_not_ready_until_the_issuers_keys_have_been_read(deploy, postgres_servers, tmp_path):
    deployment = deploy(postgres_servers)
    deployment.environment["no_proxy"] = "*"
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{issuer.server_port}/keys"
        server = deployment.start_api(jwks_file="", jwks_url=url)
        assert "keys can't be read" in expect(readiness(server), 503)["detail"]
        (tmp_path / "keys").write_bytes((deployment.folder / "jwks.json").read_bytes())
        eventually(lambda: readiness(server).is_success)
        issuer.shutdown()
    eventually(lambda: readiness(server).is_success)


def test_not_ready_on_a_database_that_only_reads(deploy, postgres_servers):
    deployment = deploy(postgres_servers)
    name = deployment.database.name
    deployment.database.rows(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    assert expect(readiness(deployment.start_api()), 503)["code"] == "unavailable"
