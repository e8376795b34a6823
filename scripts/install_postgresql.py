"""Installs PostgreSQL if there is none: Debian's as root, and otherwise conda-forge's in .venv."""

import asyncio
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from sharding.local.installation import OWN_PREFIX, find_installations

CONDA_PACKAGE = "postgresql 17.*"
# This solves and installs conda packages, so that the user needs no conda.
RATTLER = "py-rattler==0.30.2"
CLUSTER_OPTIONS = Path("/etc/postgresql-common/createcluster.d/bolso.conf")


def install_from_debian() -> None:
    print("Installing Debian's PostgreSQL", flush=True)
    # We want its programs, and not a server that starts with the machine.
    CLUSTER_OPTIONS.parent.mkdir(parents=True, exist_ok=True)
    CLUSTER_OPTIONS.write_text("create_main_cluster = false\n")
    try:
        subprocess.run(["sh", Path(__file__).with_name("apt_install.sh"), "postgresql"])
    finally:
        CLUSTER_OPTIONS.unlink()


async def install_from_conda_forge() -> None:
    rattler = importlib.import_module("rattler")
    records = await rattler.solve(
        ["conda-forge"], [CONDA_PACKAGE], virtual_packages=rattler.VirtualPackage.detect()
    )
    try:
        await rattler.install(records, OWN_PREFIX, show_progress=sys.stderr.isatty())
    except BaseException:
        # The next run would mistake a partial installation for a complete one.
        shutil.rmtree(OWN_PREFIX, ignore_errors=True)
        raise


def main() -> None:
    if find_installations():
        return
    if chosen := os.environ.get("BOLSO_POSTGRES_BIN"):
        sys.exit(f"BOLSO_POSTGRES_BIN is {chosen}, which has no PostgreSQL 15 or later.")
    if os.geteuid() == 0 and shutil.which("apt-get"):
        install_from_debian()
        # An older release of the system may have brought an older PostgreSQL.
        if find_installations():
            return
    print(f"Installing conda-forge's PostgreSQL into {OWN_PREFIX}", flush=True)
    try:
        subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", RATTLER], check=True)
        importlib.invalidate_caches()
        asyncio.run(install_from_conda_forge())
    except Exception as error:
        sys.exit(
            f"That failed: {str(error).strip()}\n"
            "Install PostgreSQL 15 or later yourself, and put its `initdb` on PATH."
        )


if __name__ == "__main__":
    main()
