"""The API under test: the one at BOLSO_API_URL, or one of the benchmark's own."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from ipaddress import ip_address
from tempfile import TemporaryFile
from typing import TextIO

import httpx
import psutil
from pydantic import HttpUrl

from app.platform.identity.callers import Role
from app.platform.identity.signer import sign_token
from app.platform.ids import EMPLOYER, transaction_id
from app.platform.settings import ClientSettings, SignerSettings
from loadtests.nodes import connect_to_ledger
from loadtests.scenarios import BOLSO
from loadtests.workload import BenchmarkError
from sharding.local.children import stop_processes
from sharding.local.ports import HOST, free_port

START_SECONDS = 60

# An employer's id is the same in every seeded ledger. The hash of its last event is not.
_LAST_EVENT = """
    SELECT version, encode(last_hash, 'hex'),
        updated_at < (SELECT max(ends_at) FROM archived_months)
    FROM wallets WHERE wallet_id = %s
"""


def named_api(company: str) -> HttpUrl:
    """Asks it first with a read, since a purchase would stay in the wrong ledger for good."""
    api = ClientSettings().api_url
    if api.scheme != "http" or api.path != "/":
        raise BenchmarkError("A benchmark needs a BOLSO_API_URL of the form http://host:port.")
    employer = EMPLOYER.derive(company)
    with connect_to_ledger() as ledger:
        if not (last := ledger.execute(_LAST_EVENT, [employer]).fetchone()):
            raise BenchmarkError("This ledger has no seeded cards. Run `bolso load seed` first.")
    sequence, digest, is_archived = last
    token = sign_token(SignerSettings(), Role.AUDITOR, "load-auditor")
    try:
        answer = httpx.get(
            f"{api}v1/transactions/{transaction_id(employer, sequence)}",
            headers={"Authorization": f"Bearer {token}"},
            timeout=START_SECONDS,
            trust_env=False,
        )
    except httpx.TransportError as error:
        raise BenchmarkError(f"The API at {api} does not answer: {error}") from None
    if answer.is_success and answer.json()["hash"] == digest:
        return api
    if is_archived and answer.status_code == HTTPStatus.GONE:
        return api
    words = "from another ledger." if answer.is_success else f"{answer.status_code} {answer.text}"
    raise BenchmarkError(
        f"The API at {api} must serve the ledger of BOLSO_DATABASE_URL and trust the key in "
        f"BOLSO_SIGNING_KEY_FILE. It answered {words}"
    )


@contextmanager
def own_api(processes: int = 1, log: TextIO | None = None, **settings: str) -> Iterator[HttpUrl]:
    """One `bolso serve` on loopback, with these variables on top of ours.

    Its log has a line for each decision, so by default that goes to a temporary file.
    """
    port = free_port()
    command = [*BOLSO, "serve", f"--host={HOST}", f"--port={port}"]
    command.append(f"--processes={processes}")
    with (
        TemporaryFile("w+") as own_log,
        subprocess.Popen(
            command, env=os.environ | settings, stdout=log or own_log, stderr=subprocess.STDOUT
        ) as server,
    ):
        process, api = psutil.Process(server.pid), HttpUrl(f"http://{HOST}:{port}")
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_ready(str(api)):
                if server.poll() is not None or time.monotonic() > deadline:
                    own_log.seek(0)
                    words = own_log.read()[-1000:]
                    raise BenchmarkError(f"The benchmark's `bolso serve` did not start. {words}")
                time.sleep(0.1)
            yield api
        finally:
            stop_processes([process])


def is_ready(url: str) -> bool:
    try:
        return httpx.get(f"{url.rstrip('/')}/readyz", trust_env=False).is_success
    except httpx.TransportError:
        return False


def api_processes(api: HttpUrl) -> list[psutil.Process]:
    """Those of ours that listen there. A proxy, such as Docker's, is not the API."""
    found = []
    for process in psutil.process_iter() if _is_loopback(api) else []:
        with suppress(psutil.Error):
            links = process.net_connections("tcp") if "python" in process.exe().lower() else []
            if any(c.status == psutil.CONN_LISTEN and c.laddr.port == api.port for c in links):
                found.append(process)
    return found


def _is_loopback(api: HttpUrl) -> bool:
    with suppress(ValueError):
        return ip_address((api.host or "").strip("[]")).is_loopback
    return api.host == "localhost"
