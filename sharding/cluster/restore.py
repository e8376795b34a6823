"""Turns a backup into data folders, recovered to its restore point and with new addresses.

All of it runs in PostgreSQL's single-user mode. That listens nowhere and starts no background
worker, and Citus is not loaded until the old addresses are gone. So no copy can reach its original.
"""

import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import msgspec
from psycopg import pq, sql
from psycopg.conninfo import make_conninfo

from sharding.cluster.backup_folder import (
    BackupInfo,
    NodeCopy,
    OnProgress,
    building_folder,
    check_node,
    node_folder,
    read_backup_info,
)
from sharding.cluster.coordinator import ClusterError, parse_node
from sharding.local.cluster import DATABASE, ClusterConfig
from sharding.local.files import write_private
from sharding.local.installation import find_installation
from sharding.local.ports import HOST, free_ports
from sharding.local.server import (
    CITUS_SETTINGS,
    SETTINGS,
    SUPERUSER,
    as_owner,
    format_settings,
    give_to_owner,
)
from sharding.shard_map import Node

AUTO_CONF = "postgresql.auto.conf"
# The original values of these settings lead to the original's WAL archive and primary.
DETACHED_SETTINGS = {
    "archive_mode": "off",
    "archive_command": "",
    "restore_command": "",
    "primary_conninfo": "",
}
STANDBY_NAMES = "synchronous_standby_names"

# A node with no new address, such as one in another database's cluster, gets an invalid name.
_READDRESS = sql.SQL("""
    BEGIN
        UPDATE pg_subscription SET subenabled = false, subslotname = NULL, subconninfo = '';
        IF to_regclass('pg_catalog.pg_dist_node') IS NOT NULL THEN
            DELETE FROM pg_dist_poolinfo;
            DELETE FROM pg_dist_node WHERE noderole <> 'primary';
            UPDATE pg_dist_node SET nodename = nodename || '.invalid';
            UPDATE pg_dist_node SET nodename = host, nodeport = port
            FROM (VALUES {}) AS changes (old_host, old_port, host, port)
            WHERE (nodename, nodeport) = (old_host || '.invalid', old_port);
        END IF;
    END
""")


class Restore:
    def __init__(self, backup: Path, addresses: list[str], only: str | None) -> None:
        """`addresses` are OLD=NEW, one for each node. With none, the copy is for `bolso dev`."""
        self._backup = backup
        self.info = read_backup_info(backup)
        self._programs = find_installation(self.info.postgresql).bin
        self.is_for_dev = not addresses
        old = [parse_node(copy.node) for copy in self.info.nodes]
        ports = free_ports(len(old))
        on_loopback = {node: Node(HOST, port) for node, port in zip(old, ports, strict=True)}
        self.addresses = _parse_addresses(addresses, old) if addresses else on_loopback
        self.numbers = list(range(len(old)))
        if only:
            if self.is_for_dev or parse_node(only) not in old:
                raise ClusterError("--only takes a node of the backup, and goes with --address.")
            self.numbers = [old.index(parse_node(only))]
        self._config = ClusterConfig(
            self.info.postgresql,
            len(old) - 1,
            ports,
            secrets.token_hex(16),
            secrets.token_hex(16),
            joined=True,
        )

    def check(self, on_progress: OnProgress) -> None:
        for done, number in enumerate(self.numbers):
            on_progress("Checking the backup", done, len(self.numbers))
            check_node(self._backup, self.info, number)

    def run(self, folder: Path, on_progress: OnProgress) -> None:
        with building_folder(folder) as draft:
            for done, number in enumerate(self.numbers):
                on_progress("Restoring", done, len(self.numbers))
                self._restore_node(number, node_folder(draft, number))
            if self.is_for_dev:
                write_private(draft / "cluster.json", msgspec.json.encode(self._config))

    def _restore_node(self, number: int, data: Path) -> None:
        copy, source = self.info.nodes[number], node_folder(self._backup, number)
        shutil.copytree(source / "data", data, symlinks=True)
        shutil.copytree(source / "wal", data / "pg_wal", dirs_exist_ok=True)
        data.chmod(0o700)
        # Recovery must read none of the original's settings.
        altered = (data / AUTO_CONF).read_bytes() if (data / AUTO_CONF).exists() else b""
        for name in (AUTO_CONF, "standby.signal", "backup_manifest"):
            (data / name).unlink(missing_ok=True)
        (data / "recovery.signal").touch()
        give_to_owner(data)

        server = _SingleUserServer(self._programs, data, self.info, number)
        changes = sql.SQL(", ").join(
            sql.SQL("({}, {}, {}, {})").format(*old, *new) for old, new in self.addresses.items()
        )
        readdress = _do_block(_READDRESS.format(changes))
        for database in copy.databases:
            server.run(database, [readdress])
        if self.is_for_dev:
            self._prepare_for_dev(server, data, copy)
        else:
            own = DETACHED_SETTINGS | {"port": str(list(self.addresses.values())[number].port)}
            # Patroni sets the standby names in postgresql.conf, which AUTO_CONF would override.
            altered = re.sub(rf"(?im)^\s*{STANDBY_NAMES}\b.*".encode(), b"", altered)
            write_private(data / AUTO_CONF, altered + b"\n" + format_settings(own))
            if (main := data / "postgresql.conf").exists():
                write_private(
                    main, main.read_bytes() + b"\n" + format_settings({STANDBY_NAMES: ""})
                )
        give_to_owner(data)

    def _prepare_for_dev(self, server: "_SingleUserServer", data: Path, copy: NodeCopy) -> None:
        """Gives the copy the names and settings of `bolso dev`, and passwords of its own."""
        password, database = self._config.password, self.info.database
        owners = sorted({SUPERUSER, *self.info.owners})
        passwords = dict.fromkeys(owners, password)
        passwords[f"{DATABASE}_api"] = self._config.service_password
        statements = []
        for role, secret in passwords.items():
            make = sql.SQL("BEGIN IF to_regrole({}) IS NULL THEN CREATE ROLE {}; END IF; END")
            name = sql.Identifier(role)
            statements += [
                _do_block(make.format(name.as_string(), name)),
                sql.SQL("ALTER ROLE {} LOGIN PASSWORD {}").format(name, secret),
            ]
        statements.append(sql.SQL("ALTER ROLE {} SUPERUSER").format(sql.Identifier(SUPERUSER)))
        renames = {DATABASE: f"{DATABASE}_other", database: DATABASE}
        for old, new in renames.items():
            if old != new and old in copy.databases:
                names = map(sql.Identifier, (old, new))
                statements.append(sql.SQL("ALTER DATABASE {} RENAME TO {}").format(*names))
        server.run("template1", statements)

        has_citus = "citus" in copy.libraries
        if has_citus:
            logins = sql.SQL(
                "BEGIN IF to_regclass('pg_catalog.pg_dist_authinfo') IS NOT NULL THEN"
                " DELETE FROM pg_dist_authinfo;"
                " INSERT INTO pg_dist_authinfo SELECT 0, unnest({}::name[]), {}; END IF; END"
            ).format(owners, f"password={password}")
            server.run(DATABASE, [_do_block(logins)], "citus")
        settings = SETTINGS | (CITUS_SETTINGS if has_citus else {})
        settings |= {"shared_preload_libraries": copy.libraries}
        write_private(data / "postgresql.conf", format_settings(settings))
        rules = (f"host {to} all {HOST}/32 scram-sha-256\n" for to in ("all", "replication"))
        write_private(data / "pg_hba.conf", "".join(rules).encode())
        write_private(data / "pg_ident.conf", b"")


class _SingleUserServer:
    """PostgreSQL in single-user mode. Its first run replays the WAL up to the restore point."""

    def __init__(self, programs: Path, data: Path, info: BackupInfo, number: int) -> None:
        self._program, self._data, self._copy = programs / "postgres", data, info.nodes[number]
        self._settings = {
            "config_file": os.devnull,
            "hot_standby": "off",
            "wal_level": "logical",
            "max_prepared_transactions": self._copy.max_prepared_transactions,
            # There is no archive: all of the WAL is in pg_wal.
            "restore_command": "false",
            "recovery_target_name": info.point.name,
            "recovery_target_timeline": "current",
            "recovery_target_action": "promote",
            "exit_on_error": "on",
            "log_checkpoints": "off",
            "log_min_error_statement": "panic",
            "default_transaction_read_only": "off",
            # This turns off the triggers on Citus's own tables, which need its library.
            "session_replication_role": "replica",
        }

    def run(self, database: str, statements: list[sql.Composed], libraries: str = "") -> None:
        settings = self._settings | {"shared_preload_libraries": libraries}
        given = [f"--{name}={value}" for name, value in settings.items()]
        with as_owner(self._data) as (path, options):
            done = subprocess.run(
                [self._program, "--single", "-j", "-D", path, *given, "--", database],
                input="".join(f"{statement.as_string()};\n\n" for statement in statements),
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                **options,
            )
        if done.returncode:
            ending = "\n".join(done.stderr.splitlines()[-5:])
            raise ClusterError(f"{self._copy.node} was not restored. PostgreSQL said:\n{ending}")


def _parse_addresses(addresses: list[str], old: list[Node]) -> dict[Node, Node]:
    pairs = [address.partition("=") for address in addresses]
    if not all(equals for _, equals, _ in pairs):
        raise ClusterError("Write an address as OLD=NEW, each of them HOST:PORT.")
    given = {parse_node(before): parse_node(after) for before, _, after in pairs}
    if set(given) != set(old) or not len(addresses) == len(set(given.values())) == len(old):
        known = ", ".join(map(str, old))
        raise ClusterError(f"Give each of these nodes one address of its own: {known}.")
    for node in set(given.values()) & set(old):
        address = make_conninfo(host=node.host, port=node.port, connect_timeout=3)
        if pq.PGconn.ping(address.encode()) in (pq.Ping.OK, pq.Ping.REJECT):
            raise ClusterError(
                f"A server answers at {node}, an address of the original, and the copy would "
                "write to it. Stop that server, or give another address."
            )
    return {node: given[node] for node in old}


def _do_block(body: sql.Composed) -> sql.Composed:
    return sql.SQL("DO {}").format(body.as_string())
