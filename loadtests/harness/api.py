"""The API at BOLSO_API_URL: whether it serves the right ledger, and its processes."""

import json
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPException
from ipaddress import ip_address

import psutil
from pydantic import HttpUrl

from app.platform.identity.callers import Role
from app.platform.ids import EMPLOYER, transaction_id
from app.platform.settings import ClientSettings
from loadtests.harness.client import ApiClient
from loadtests.harness.database import connect_to_ledger
from loadtests.harness.errors import BenchmarkError

# An employer's id is the same in every seeded ledger. The hash of its last event is not.
_LAST_EVENT = """
    SELECT version, encode(last_hash, 'hex'),
        updated_at < (SELECT max(ends_at) FROM archived_months)
    FROM wallets WHERE wallet_id = %s
"""


def named_api(company: str) -> HttpUrl:
    """Checks it with a read first, since a purchase in the wrong ledger can never be deleted."""
    api = ClientSettings().api_url
    if api.scheme != "http" or api.path != "/":
        raise BenchmarkError("A benchmark needs a BOLSO_API_URL of the form http://host:port.")
    employer = EMPLOYER.derive(company)
    with connect_to_ledger() as ledger:
        if not (last := ledger.execute(_LAST_EVENT, [employer]).fetchone()):
            raise BenchmarkError("This ledger has no seeded cards. Run `bolso load seed` first.")
    sequence, digest, is_archived = last
    try:
        with ApiClient(api, Role.AUDITOR, "load-auditor") as client:
            reply = client.request("GET", f"/v1/transactions/{transaction_id(employer, sequence)}")
    except (OSError, HTTPException) as error:
        raise BenchmarkError(f"The API at {api} does not answer: {error}") from None
    if reply.is_success and json.loads(reply.body)["hash"] == digest:
        return api
    if is_archived and reply.status == HTTPStatus.GONE:
        return api
    words = "from another ledger." if reply.is_success else str(reply)
    raise BenchmarkError(
        f"The API at {api} must serve the ledger of BOLSO_DATABASE_URL and trust the key in "
        f"BOLSO_SIGNING_KEY_FILE. It answered {words}"
    )


def api_processes(api: HttpUrl) -> list[psutil.Process]:
    """This user's processes that listen there. A proxy, such as Docker's, is not the API."""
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
