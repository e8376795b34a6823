"""Real handshakes, with certificates that openssl makes."""

import shutil
import socket
import ssl
import subprocess
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import suppress
from hashlib import sha256
from urllib.parse import quote

import httpx
import jwt
import pytest

from app.platform.identity.certificates import (
    CERTIFICATE_KEY,
    CertificateChecker,
    ClientCertificate,
)
from app.platform.identity.settings import TlsSettings
from app.platform.problems import RefusedError
from sharding.local.ports import free_port
from tests.support.client import new_id
from tests.support.deployment import deployed, eventually

pytestmark = pytest.mark.skipif(
    not (shutil.which("openssl") and shutil.which("curl")), reason="needs openssl and curl"
)

SALE = {"card_token": "tok", "amount": 1, "mcc": "5812", "merchant_id": "shop"}
# The ledger has no cards, so this is the answer to a request that was let in.
LET_IN, REFUSED = "unknown_card", "certificate_required"


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pki")
    issuers = {"ca": None, "other-ca": None, "stranger": "other-ca", "renewed": "other-ca"}
    for name, ca in (issuers | dict.fromkeys(("server", "acme", "rival"), "ca")).items():
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        command += f" -subj /CN={name} -keyout {name}.key -out {name}.pem -addext "
        if ca:
            command += f"subjectAltName=IP:127.0.0.1 -CA {ca}.pem -CAkey {ca}.key"
            command += " -addext basicConstraints=CA:FALSE"
        else:
            command += "keyUsage=keyCertSign"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    for kind in ("pem", "key"):
        shutil.copy(folder / f"server.{kind}", folder / f"live.{kind}")
    return folder


@pytest.fixture(scope="module")
def deployment(postgres_servers, tmp_path_factory):
    with deployed(postgres_servers, tmp_path_factory.mktemp("tls")) as deployment:
        yield deployment


def client(pki, name=None, ca="ca"):
    context = ssl.create_default_context(cafile=pki / f"{ca}.pem")
    if name:
        context.load_cert_chain(pki / f"{name}.pem", pki / f"{name}.key")
    return httpx.Client(verify=context, trust_env=False, timeout=60)


def answers(pki, url, ca="ca"):
    with suppress(httpx.TransportError), client(pki, ca=ca) as http:
        return http.get(f"{url}/healthz").is_success


def serve_tls(deployment, pki, name, *options):
    port = free_port()
    files = {"tls_certificate_file": pki / f"{name}.pem", "tls_key_file": pki / f"{name}.key"}
    process = deployment.start(
        "serve", f"--port={port}", *options, tls_client_ca_file=pki / "ca.pem", **files
    )
    url = f"https://127.0.0.1:{port}"
    eventually(lambda: process.poll() is not None or answers(pki, url))
    assert process.poll() is None, process.log.read_text()
    return url, process


@pytest.fixture(scope="module")
def url(deployment, pki):
    url, process = serve_tls(deployment, pki, "server", "--processes=2")
    yield url
    # A kill would leave its two children running.
    process.terminate()
    process.wait()


@pytest.fixture(scope="module")
def proxied(deployment, pki):
    return deployment.start_api(
        tls_client_ca_file=pki / "ca.pem",
        client_certificate_header="Client-Cert",
        trusted_proxies="127.0.0.1",
    ).url


@pytest.fixture(scope="module")
def bound(deployment, pki):
    options = "--role=processor", "--subject=acme", f"--certificate={pki / 'acme.pem'}"
    return deployment.run("token", *options).stdout.strip()


def buy(http, url, token, certificate=None):
    headers = {"Authorization": f"Bearer {token}", "Client-Cert": certificate or ""}
    body = SALE | {"external_id": new_id()}
    return http.post(f"{url}/v1/authorizations", json=body, headers=headers).json()["code"]


def der(pki, name):
    return ssl.PEM_cert_to_DER_cert((pki / f"{name}.pem").read_text())


def escaped(pki, name):
    return quote((pki / f"{name}.pem").read_text())


def test_the_claim_is_that_of_rfc_8705(pki, bound):
    thumbprint = urlsafe_b64encode(sha256(der(pki, "acme")).digest()).decode().rstrip("=")
    assert jwt.decode(bound, options={"verify_signature": False})["cnf"] == {"x5t#S256": thumbprint}


def test_a_processor_needs_a_bound_token_and_its_certificate(deployment, pki, url, bound):
    with client(pki, "acme") as acme, client(pki, "rival") as rival, client(pki) as nobody:
        for _ in range(3):
            codes = [buy(http, url, bound) for http in (acme, rival, nobody)]
            assert codes == [LET_IN, REFUSED, REFUSED]
        assert buy(acme, url, deployment.token("processor")) == REFUSED
        assert buy(nobody, url, bound, escaped(pki, "acme")) == REFUSED


def test_a_certificate_of_another_ca_fails_the_handshake(deployment, pki, url):
    token = deployment.token("processor", certificate=pki / "stranger.pem")
    with client(pki, "stranger") as http, pytest.raises(httpx.TransportError):
        buy(http, url, token)


def test_other_roles_need_a_certificate_only_if_their_token_is_bound(deployment, pki, url):
    admin = deployment.token("admin", certificate=pki / "acme.pem")
    with client(pki) as nobody, client(pki, "acme") as acme:
        assert buy(nobody, url, deployment.token("admin")) == LET_IN
        assert (buy(nobody, url, admin), buy(acme, url, admin)) == (REFUSED, LET_IN)


@pytest.mark.parametrize("version", ["--tlsv1.3", "--tls-max 1.2"])
def test_curl(pki, url, bound, version):
    def curl(options):
        command = f"curl -sS --noproxy * {version} --cacert ca.pem --oauth2-bearer {bound} -d {{}}"
        command += f" {options} {url}/v1/authorizations"
        return subprocess.check_output(command.split(), cwd=pki, text=True)

    assert "invalid_request" in curl("--cert acme.pem --key acme.key")
    assert REFUSED in curl("")


def test_a_bound_token_is_refused_where_there_is_no_mutual_tls(postgres_api, pki):
    token = postgres_api.deployment.token("processor", certificate=pki / "acme.pem")
    url = postgres_api.deployment.api_urls[0]
    assert buy(postgres_api.http, url, token, escaped(pki, "acme")) == REFUSED


def test_a_renewed_certificate_is_served_once_its_key_is_there_too(deployment, pki, bound):
    url, _ = serve_tls(deployment, pki, "live")
    with client(pki, "acme") as before, client(pki, "acme", ca="other-ca") as after:
        shutil.copy(pki / "renewed.pem", pki / "live.pem")
        assert buy(before, url, bound) == LET_IN
        shutil.copy(pki / "renewed.key", pki / "live.key")
        assert buy(after, url, bound) == LET_IN
    assert not answers(pki, url)


def test_a_proxy_passes_the_certificate_in_a_header(deployment, pki, proxied, bound):
    bare = b64encode(der(pki, "acme")).decode()
    with client(pki) as proxy:
        for header in (escaped(pki, "acme"), f":{bare}:", bare, f"{quote(bare)},{bare}"):
            assert buy(proxy, proxied, bound, header) == LET_IN
        for header in (None, escaped(pki, "rival"), "-----BEGIN", "(null)", "%ff", bare[:-40]):
            assert buy(proxy, proxied, bound, header) == REFUSED
        token = deployment.token("processor", certificate=pki / "stranger.pem")
        assert buy(proxy, proxied, token, escaped(pki, "stranger")) == REFUSED
        assert buy(proxy, proxied, deployment.token("processor"), bare) == REFUSED


def test_the_header_is_ignored_from_any_other_address(deployment, pki, bound):
    server = deployment.start_api(
        tls_client_ca_file=pki / "ca.pem",
        client_certificate_header="Client-Cert",
        trusted_proxies="127.0.0.2, 127.0.1.0/24",
    )
    with client(pki) as http:
        assert buy(http, server.url, bound, escaped(pki, "acme")) == REFUSED


def test_a_trailer_does_not_pass_for_the_header(pki, proxied, bound):
    request = (
        f"POST /v1/authorizations HTTP/1.1\r\nHost: bolso\r\nAuthorization: Bearer {bound}\r\n"
        "Transfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n"
        f"Client-Cert: {escaped(pki, 'acme')}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", httpx.URL(proxied).port), 60) as connection:
        connection.sendall(request.encode())
        assert connection.recv(1024).startswith(b"HTTP/1.1 401")


def test_a_connection_does_not_outlive_its_certificate():
    scope = {"state": {CERTIFICATE_KEY: ClientCertificate("print", 0, time.time() - 1)}}
    with pytest.raises(RefusedError, match="expired"):
        CertificateChecker(TlsSettings()).check("print", scope, {})


def test_faulty_settings_stop_the_start(deployment, pki):
    pair = {"tls_certificate_file": pki / "server.pem", "tls_key_file": pki / "server.key"}
    header = {"client_certificate_header": "Client-Cert"}
    for settings, complaint in [
        (pair | {"tls_key_file": pki / "acme.key"}, "a certificate and its unencrypted key"),
        (pair | {"tls_client_ca_file": pki / "ca.key"}, "ca.key is not a certificate"),
        ({"tls_client_ca_file": pki / "ca.pem"}, "needs BOLSO_TLS_CERTIFICATE_FILE"),
        (header, "needs BOLSO_TRUSTED_PROXIES"),
        (header | {"trusted_proxies": "0.0.0.0/0"}, "must not cover every address"),
    ]:
        process = deployment.start("serve", f"--port={free_port()}", **settings)
        assert process.wait(60) != 0
        assert complaint in process.log.read_text()
        assert "Traceback" not in process.log.read_text()
