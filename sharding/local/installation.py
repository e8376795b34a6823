"""Finds PostgreSQL's programs on this machine."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# Where `make install` puts conda-forge's build.
OWN_PREFIX = Path(sys.prefix, "postgresql")


class LocalClusterError(Exception):
    pass


@dataclass(frozen=True)
class Installation:
    bin: Path
    major: int
    has_citus: bool


def find_installations() -> list[Installation]:
    """Lists those of PostgreSQL 15 or later. Those with Citus come first, then the newest."""
    if chosen := os.environ.get("BOLSO_POSTGRES_BIN"):
        folders = [Path(chosen)]
    else:
        on_path = shutil.which("initdb")
        folders = [
            *([Path(on_path).resolve().parent] if on_path else []),
            *Path("/usr/lib/postgresql").glob("*/bin"),
            *Path("/usr").glob("pgsql-*/bin"),
            OWN_PREFIX / "bin",
        ]
    found = [_inspect(folder) for folder in folders if (folder / "postgres").exists()]
    return sorted((i for i in found if i.major >= 15), key=lambda i: (not i.has_citus, -i.major))


def find_installation(major: int | None = None) -> Installation:
    for installation in find_installations():
        if major in (None, installation.major):
            return installation
    raise LocalClusterError(
        f"PostgreSQL {major or '15 or later'} is not installed. Install it, or set "
        "BOLSO_POSTGRES_BIN to the folder of its `initdb`. In a checkout, `make install` does it."
    )


@cache
def _inspect(folder: Path) -> Installation:
    def ask(program: str, option: str) -> str:
        return subprocess.check_output([folder / program, option], text=True).strip()

    major = int(re.findall(r"\d+", ask("postgres", "--version"))[0])
    has_citus = (folder / "pg_config").exists() and Path(
        ask("pg_config", "--sharedir"), "extension", "citus.control"
    ).exists()
    return Installation(folder, major, has_citus)
