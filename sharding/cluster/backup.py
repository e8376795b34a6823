"""Copies every node with pg_basebackup, and then its WAL up to one restore point."""

import os
import re
import secrets
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryFile

import msgspec
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from sharding.cluster.backup_folder import (
    INFO_FILE,
    BackupInfo,
    NodeCopy,
    OnProgress,
    building_folder,
    check_node,
    node_folder,
)
from sharding.cluster.coordinator import ClusterError, Coordinator
from sharding.cluster.restore_point import DirectNode, find_direct_nodes, mark_restore_point
from sharding.local.files import write_private
from sharding.local.installation import find_installation

POLL_SECONDS = 0.2

_FACTS = """
    SELECT sum(pg_database_size(oid))::bigint,
        array_agg(datname::text ORDER BY oid) FILTER (WHERE datallowconn),
        current_setting('shared_preload_libraries') AS libraries,
        current_setting('max_prepared_transactions')::integer
    FROM pg_database
"""
_COPIED = """
    SELECT coalesce(sum(backup_streamed), 0)::bigint
    FROM pg_stat_progress_basebackup JOIN pg_stat_activity USING (pid) WHERE application_name = %s
"""


class Backup:
    def __init__(self, coordinator: Coordinator) -> None:
        """Reads the nodes' sizes and settings, and changes nothing."""
        self._coordinator = coordinator
        self._major = coordinator.connection.info.server_version // 10_000
        self._programs = find_installation(self._major).bin
        self._name = f"bolso_backup_{secrets.token_hex(4)}"
        self._direct_nodes = find_direct_nodes(coordinator)
        self.nodes = [self._describe(direct) for direct in self._direct_nodes]

    def take(self, folder: Path, max_rate_kb: int | None, on_progress: OnProgress) -> BackupInfo:
        table = self._coordinator.table
        with building_folder(folder) as draft, ExitStack() as stack:
            sessions = [stack.enter_context(direct.session(table)) for direct in self._direct_nodes]
            for session in sessions:
                # The slot keeps the WAL until it is fetched. It is dropped with the session.
                slot = "SELECT pg_create_physical_replication_slot(%s, true, true)"
                session.rows("SET idle_session_timeout = 0")
                session.rows(slot, self._name)
            folders = [node_folder(draft, number) for number in range(len(sessions))]
            size = sum(node.bytes for node in self.nodes)

            def show_copied() -> None:
                copied = sum(session.value(_COPIED, self._name) for session in sessions)
                on_progress("Copying", min(copied, size), size)

            options = ["--wal-method=none", "--checkpoint=fast"]
            options += [f"--max-rate={max_rate_kb}"] if max_rate_kb else []
            copies = [[f"--pgdata={node_dir / 'data'}", *options] for node_dir in folders]
            self._run_for_all("pg_basebackup", copies, show_copied)

            on_progress("Marking the restore point", 0, 1)
            point = mark_restore_point(
                self._direct_nodes, table, lambda why: on_progress(why, 0, 1)
            )
            self._fetch_wal(folders, list(point.positions.values()), on_progress)
            info = BackupInfo(
                format=1,
                postgresql=self._major,
                database=self._coordinator.value("SELECT current_database()"),
                owners=self._coordinator.function_owners(),
                # These are read again, since a database may have been created meanwhile.
                nodes=[self._describe(direct) for direct in self._direct_nodes],
                point=point,
            )
            for number in range(len(folders)):
                on_progress("Checking", number, len(folders))
                check_node(draft, info, number)
            write_private(draft / INFO_FILE, msgspec.json.format(msgspec.json.encode(info)))
        return info

    def _describe(self, direct: DirectNode) -> NodeCopy:
        with direct.session(self._coordinator.table) as session:
            # pg_basebackup would write to the tablespace's own path on this machine.
            if session.value("SELECT true FROM pg_tablespace WHERE spcname !~ '^pg_'"):
                raise ClusterError(f"{direct.node} has a tablespace. Back it up with pgBackRest.")
            return NodeCopy(str(direct.node), *session.rows(_FACTS)[0])

    def _fetch_wal(self, folders: list[Path], ends: list[str], on_progress: OnProgress) -> None:
        fetches = []
        for node_dir, end in zip(folders, ends, strict=True):
            label = (node_dir / "data/backup_label").read_text()
            [first] = re.findall(r"START WAL LOCATION: \S+ \(file (\w+)\)", label)
            (node_dir / "wal").mkdir(mode=0o700)
            # This empty file makes pg_receivewal start at the beginning of that segment.
            (node_dir / "wal" / f"{first}.partial").touch(mode=0o600)
            fetches.append([f"--directory={node_dir / 'wal'}", f"--endpos={end}", "--no-loop"])
        self._run_for_all("pg_receivewal", fetches, lambda: on_progress("Fetching WAL", 0, 1))
        for node_dir in folders:
            for last in (node_dir / "wal").glob("*.partial"):
                last.rename(last.with_suffix(""))

    def _run_for_all(
        self, program: str, arguments: list[list[str]], on_poll: Callable[[], None]
    ) -> None:
        """Runs the program for all nodes in parallel. The first failure stops the others."""
        with ExitStack() as stack:
            running = []
            for direct, own_arguments in zip(self._direct_nodes, arguments, strict=True):
                # Any user can read a command line, so no secret goes there.
                login = conninfo_to_dict(direct.url) | {"application_name": self._name}
                secret = {"PGPASSWORD": str(login.pop("password"))} if "password" in login else {}
                login.pop("sslpassword", None)
                address = make_conninfo("", **login)
                errors = stack.enter_context(TemporaryFile("w+", errors="replace"))
                process = subprocess.Popen(
                    [
                        self._programs / program,
                        "--no-password",
                        f"--dbname={address}",
                        *own_arguments,
                    ],
                    env=os.environ | secret,
                    stdin=subprocess.DEVNULL,
                    stderr=errors,
                )
                stack.enter_context(process)
                stack.callback(process.kill)
                running.append((direct.node, process, errors))
            while True:
                statuses = [process.poll() for _, process, _ in running]
                for (node, _, errors), status in zip(running, statuses, strict=True):
                    if status:
                        errors.seek(0)
                        raise ClusterError(f"{node} was not copied. {errors.read().strip()}")
                if None not in statuses:
                    return
                on_poll()
                time.sleep(POLL_SECONDS)
