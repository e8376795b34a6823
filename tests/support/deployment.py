"""Bolso's real processes on a migrated database."""

import os
import subprocess
import sys
import time
from contextlib import suppress

import httpx

from app.platform.identity.callers import Role
from app.platform.identity.signer import ensure_keys, sign_token
from app.platform.settings import SignerSettings
from schema.migrate import migrate
from sharding.local.ports import free_port

BOLSO = [sys.executable, "-m", "bolso"]


def eventually(check, seconds=60, pause=0.05):
    """Waits for a true result. The bound only keeps a failing test from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return result


class Deployment:
    def __init__(self, database, folder):
        self.database = database
        self.folder = folder
        self.api_urls = []
        self.processes = []
        migrate(database.admin_url, database.service_url)
        signing_key, key_set = ensure_keys(folder)
        self.signer = SignerSettings(
            jwt_issuer="tests", jwt_audience="bolso", signing_key_file=signing_key
        )
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("BOLSO_")},
            "BOLSO_DATABASE_URL": database.service_url,
            "BOLSO_ADMIN_DATABASE_URL": database.admin_url,
            "BOLSO_JWT_ISSUER": "tests",
            "BOLSO_JWT_AUDIENCE": "bolso",
            "BOLSO_JWKS_FILE": str(key_set),
            "BOLSO_SIGNING_KEY_FILE": str(signing_key),
            # So that a slow machine fails no test.
            "BOLSO_TIMEOUT_SECONDS": "30",
        }

    def token(self, role="admin", subject=None, **claims):
        return sign_token(self.signer, Role(role), subject or f"test-{role}", **claims)

    def start(self, *arguments, **settings):
        """`settings` are named without their prefix: route="coordinator"."""
        path = self.folder / f"process-{len(self.processes)}.log"
        with path.open("wb") as log:
            process = subprocess.Popen(
                [*BOLSO, *arguments], env=self._with(settings), stdout=log, stderr=log
            )
        process.log = path
        self.processes.append(process)
        return process

    def run(self, *arguments, **settings):
        return subprocess.run(
            [*BOLSO, *arguments], env=self._with(settings), capture_output=True, text=True
        )

    def start_api(self, **settings):
        port = free_port()
        process = self.start("serve", f"--port={port}", **settings)
        process.url = f"http://127.0.0.1:{port}"

        def is_up():
            assert process.poll() is None, process.log.read_text()
            with suppress(httpx.TransportError):
                return httpx.get(f"{process.url}/healthz", trust_env=False).is_success

        eventually(is_up, seconds=300)
        return process

    def with_two_apis_and_a_worker(self):
        self.start("worker")
        self.api_urls = [self.start_api().url for _ in range(2)]
        return self

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def _with(self, settings):
        return self.environment | {f"BOLSO_{k.upper()}": str(v) for k, v in settings.items()}
