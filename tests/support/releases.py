"""Ledgers that a released version made, with its own code from the repository's history."""

import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from schema import REVISION
from tests.support.client import Client
from tests.support.clusters import SHARDS
from tests.support.deployment import Deployment

COMMITS = {"0.1.0": "a1bfde9", "0.2.0": "41198c2", "0.3.0": "b97c7ce", "0.4.0": "50e78d1"}
PACKAGES = ["app", "bolso", "loadtests", "schema", "sharding"]


@cache
def code_of(release, parent, shards=SHARDS):
    """Fewer shards are quicker to make. With `shards=None`, the code is exactly as released."""
    commit, folder = COMMITS[release], parent / f"release-{release}-{shards}"
    try:
        command = ["git", "archive", commit, *PACKAGES]
        archive = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"UPGRADES WERE NOT TESTED: git has no commit {commit} here")
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    if shards:
        for script in (folder / "schema").rglob("*.sql"):
            script.write_text(
                script.read_text().replace("shard_count => 32", f"shard_count => {shards}")
            )
    return folder


def as_released(rows, released):
    """Leaves out the fields that the API has gained since, which must be null in an old row."""
    known = {name for row in released for name in row}
    return [{n: v for n, v in row.items() if n in known or v is not None} for row in rows]


def serve(deployment):
    deployment.start("worker")
    return Client(deployment, [deployment.start_api().url])


class Upgrade:
    """One ledger, which `old` has migrated, and the two versions' deployments on it."""

    def __init__(self, database, code, folder):
        self.database = database
        # Without this, a Deployment would migrate the database with today's code.
        database.is_migrated = True
        self.old, self.new = Deployment(database, folder), Deployment(database, folder)
        # The old release shares the signing keys, and has a folder of its own for logs.
        self.old.folder = folder / "old"
        self.old.folder.mkdir()
        self.old.environment |= {"PYTHONPATH": str(code), "PYTHONSAFEPATH": "1"}
        # Its first process compiles the code for all later ones.
        self.old.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        done = self.old.run("migrate")
        assert done.returncode == 0, done.stderr
        assert database.value("SELECT version_num FROM alembic_version") < REVISION

    def serve_old(self):
        return serve(self.old)

    def migrate(self):
        done = self.new.run("migrate")
        assert f"Migrated to schema {REVISION}" in done.stdout, done.stderr

    def finish(self):
        """Stops the old processes and migrates. Returns a client of this code's API."""
        self.old.stop()
        self.migrate()
        return serve(self.new)

    def verify(self):
        done = self.new.run("verify", "--jobs=1", "--deep")
        assert done.returncode == 0, done.stdout + done.stderr

    def stop(self):
        self.old.stop()
        self.new.stop()


@contextmanager
def released_ledger(servers, code, folder):
    """An `Upgrade` on a new database. At the end its processes are stopped and it is dropped."""
    upgrade = Upgrade(servers.new_database(), code, folder)
    try:
        yield upgrade
    finally:
        upgrade.stop()
        servers.drop(upgrade.database)
