"""Single requests to the API, such as those that set a run up. `generator` sends the load."""

import json
import time
from http.client import HTTPConnection
from typing import Any, NamedTuple, Self

import msgspec
from pydantic import HttpUrl

from app.platform.identity.callers import Role
from app.platform.identity.signer import sign_token
from app.platform.settings import SignerSettings
from loadtests.harness.errors import BenchmarkError

# Longer than any run.
TOKEN_HOURS = 48
# The client connects again after this long with no request, before the server could hang up.
IDLE_SECONDS = 2


def load_token(role: Role, subject: str) -> str:
    return sign_token(SignerSettings(), role, subject, hours=TOKEN_HOURS)


class Reply(NamedTuple):
    status: int
    body: bytes
    # Without the time to connect.
    seconds: float

    @property
    def is_success(self) -> bool:
        return self.status < 300

    def __str__(self) -> str:
        return f"{self.status} {self.body[:500].decode(errors='replace')}"


class ApiClient:
    """Uses `http.client`, which adds much less to a measured latency than httpx does."""

    def __init__(
        self, api: HttpUrl, role: Role = Role.ADMIN, subject: str = "load-admin", timeout: int = 60
    ) -> None:
        self._http = HTTPConnection(f"{api.host}:{api.port}", timeout=timeout)
        self._token = load_token(role, subject)
        self._used_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def request(self, method: str, path: str, body: object = None) -> Reply:
        """A text is sent as a CSV file, and any other body as JSON."""
        content = body.encode() if isinstance(body, str) else msgspec.json.encode(body)
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "text/csv" if isinstance(body, str) else "application/json",
        }
        if time.monotonic() - self._used_at > IDLE_SECONDS:
            self._http.close()
            self._http.connect()
        # If this request fails, the next one gets a new connection.
        began, self._used_at = time.perf_counter(), 0
        self._http.request(method, path, content if body else None, headers)
        answer = self._http.getresponse()
        reply = Reply(answer.status, answer.read(), time.perf_counter() - began)
        self._used_at = time.monotonic()
        return reply

    def expect(self, method: str, path: str, body: object = None) -> Reply:
        """Fails unless the request succeeds."""
        if not (reply := self.request(method, path, body)).is_success:
            raise BenchmarkError(f"{method} {path} was answered {reply}")
        return reply

    def call(self, method: str, path: str, body: object = None) -> Any:
        return json.loads(self.expect(method, path, body).body)
