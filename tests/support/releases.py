"""Ledgers that a released version made, with its own code from the repository's history."""

import subprocess
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest

from schema import REVISION
from tests.support.client import Client
from tests.support.deployment import Deployment

COMMITS = {"0.1.0": "a1bfde9", "0.2.0": "41198c2"}


@cache
def code_of(release, parent):
    commit, folder = COMMITS[release], parent / f"release-{release}"
    try:
        archive = subprocess.check_output(["git", "archive", commit], cwd=Path(__file__).parents[2])
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"UPGRADES WERE NOT TESTED: git has no commit {commit} here")
    folder.mkdir()
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def serve(deployment):
    deployment.start("worker")
    return Client(deployment, [deployment.start_api().url])


class Upgrade:
    """One ledger, which `old` has migrated, and the two versions' deployments on it."""

    def __init__(self, database, code, folder):
        self.database = database
        with patch("tests.support.deployment.migrate"):
            self.old, self.new = Deployment(database, folder), Deployment(database, folder)
        # The same keys, and logs of its own.
        self.old.folder = folder / "old"
        self.old.folder.mkdir()
        self.old.environment |= {"PYTHONPATH": str(code), "PYTHONSAFEPATH": "1"}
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
