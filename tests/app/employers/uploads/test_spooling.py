"""Large bodies, on their way through the disk."""

import fcntl
import socket
import tempfile
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from app.employers.uploads.bodies import MAX_FILE_BYTES
from app.employers.uploads.fair_queue import MIB
from app.employers.uploads.spooling import PREFIX, remove_abandoned_uploads
from tests.support.client import Client, expect
from tests.support.deployment import eventually


@contextmanager
def announce(url, token, call, size):
    """Gives the first status, which is 100 if the server wants the body."""
    url = urlsplit(url)
    with socket.create_connection((url.hostname, url.port), timeout=60) as connection:
        connection.sendall(
            f"{call} HTTP/1.1\r\nHost: bolso\r\nAuthorization: Bearer {token}\r\n"
            f"Expect: 100-continue\r\nContent-Length: {size}\r\n\r\n".encode()
        )
        yield int(connection.recv(1024).split()[1]), connection


def test_a_large_body_is_not_read_from_a_caller_that_may_not_send_it(postgres_api):
    api, url = postgres_api, postgres_api.deployment.api_urls[0]
    holder = api.holder()
    cardholder = api.deployment.token("cardholder", wallet_id=holder.wallet)
    stranger = api.deployment.token("employer", employer_id=api.employer())

    def status(token, call, size=MIB):
        with announce(url, token, call, size) as (first, _):
            return first

    for path in ("funding-orders", "funding-orders/file", "wallets/file"):
        call = f"POST /v1/employers/{holder.employer}/{path}"
        assert [status(token, call) for token in (cardholder, stranger, api.admin)] == [
            403,
            404,
            100,
        ]
        assert status(api.admin, f"{call}?dryrun=true") == 400
        assert status(api.admin, call, MAX_FILE_BYTES + 1) == 413
    assert [status(token, "PUT /v1/program") for token in (cardholder, api.admin)] == [403, 100]


def test_one_employers_uploads_wait_on_disk_and_hold_up_nobody(deploy, postgres_servers, tmp_path):
    deployment = deploy(postgres_servers)
    deployment.environment["TMPDIR"] = str(tmp_path)
    url = deployment.start_api().url
    api = Client(deployment, [url])
    greedy, other = api.employer(), api.holder(api.employer(100))
    token = deployment.token("employer", employer_id=greedy)
    call = f"POST /v1/employers/{greedy}/funding-orders/file?dry_run=true"

    def on_disk():
        return [path.stat().st_size for path in tmp_path.glob(f"{PREFIX}*")]

    with ExitStack() as stack:
        uploads = [stack.enter_context(announce(url, token, call, 63 * MIB)) for _ in range(16)]
        assert [status for status, _ in uploads] == [100] * 2 + [429] * 14
        for _, connection in uploads[:2]:
            connection.sendall(bytes(2 * MIB))
        eventually(lambda: sum(on_disk()) > 3 * MIB)
        expect(api.get(f"/v1/employers/{greedy}", token), 200)
        expect(api.upload(other.employer, f"CPF;meal\n{other.cpf};1,00\n", external_id="may"), 202)
        assert len(on_disk()) == 2
    eventually(lambda: not any(tmp_path.glob(f"{PREFIX}*")))
    with announce(url, token, call, 63 * MIB) as (status, _):
        assert status == 100


def test_a_start_removes_only_the_uploads_that_no_process_has(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    used, abandoned, unrelated = (tmp_path / n for n in (f"{PREFIX}a", f"{PREFIX}b", "other"))
    for path in (used, abandoned, unrelated):
        path.touch()
    with used.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        remove_abandoned_uploads()
    assert set(tmp_path.iterdir()) == {used, unrelated}
