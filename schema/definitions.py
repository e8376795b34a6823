"""Installs the functions, views and grants. They hold no data, so they need no migration.

The comment on the namespace records what is installed. Only the files that differ from that record
are run, so changing a function locks no table and a running service goes on.
"""

import hashlib
import re
from collections.abc import Iterable

import msgspec
from psycopg import sql

from schema import NAMESPACE
from schema.scripts import Scripts, files_in, read

TABLE_SUPPORT = "functions/table_support.sql"

_HEADER = re.compile(
    r"^CREATE OR REPLACE (?:FUNCTION|PROCEDURE) (\S+?)(\(.*?)\sLANGUAGE", re.M | re.S
)


class Installed(msgspec.Struct):
    # A checksum for each file.
    files: dict[str, str] = {}
    # For each function, a checksum of its arguments and its result type.
    signatures: dict[str, str] = {}


def definition_files() -> list[str]:
    return [*files_in("functions"), "views.sql", "grants.sql"]


def signatures_in(*files: str) -> dict[str, str]:
    return {
        name: _checksum("".join(signature.split()))
        for file in files
        for name, signature in _HEADER.findall(read(file))
    }


def install(scripts: Scripts, *files: str) -> None:
    """Runs the files, whether or not they have changed."""
    installed = _read_record(scripts)
    for file in files:
        wanted = signatures_in(file)
        # CREATE OR REPLACE cannot change a function's arguments or its result type.
        _drop(scripts, (f for f in wanted if installed.signatures.get(f, wanted[f]) != wanted[f]))
        scripts.run(file)
        installed.files[file] = _checksum(read(file))
        installed.signatures |= wanted
    _write_record(scripts, installed)


def update(scripts: Scripts, everything: bool) -> list[str]:
    """Makes the database match the files. Returns the files that it ran."""
    installed, files = _read_record(scripts), definition_files()
    wanted = Installed({file: _checksum(read(file)) for file in files}, signatures_in(*files))
    changed = [f for f in files if everything or installed.files.get(f) != wanted.files[f]]
    if changed or installed != wanted:
        install(scripts, *changed)
        # Only recorded functions are dropped, so a DBA's own functions stay.
        _drop(scripts, installed.signatures.keys() - wanted.signatures.keys())
        _write_record(scripts, wanted)
    return changed


def _drop(scripts: Scripts, functions: Iterable[str]) -> None:
    if names := ", ".join(functions):
        scripts.connection.execute(scripts.expand(f"DROP ROUTINE IF EXISTS {names}").encode())


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _read_record(scripts: Scripts) -> Installed:
    query = "SELECT obj_description(%s::regnamespace, 'pg_namespace')"
    [(comment,)] = scripts.connection.execute(query, [NAMESPACE])
    return msgspec.json.decode(comment or "{}", type=Installed)


def _write_record(scripts: Scripts, installed: Installed) -> None:
    record = msgspec.json.encode(installed, order="sorted").decode()
    statement = sql.SQL("COMMENT ON SCHEMA {} IS {}").format(sql.Identifier(NAMESPACE), record)
    scripts.connection.execute(statement)
