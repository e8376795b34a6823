"""A backup on disk: `backup.json`, and for each node `node-N/data` and `node-N/wal`."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec

from sharding.cluster.coordinator import ClusterError
from sharding.cluster.restore_point import RestorePoint
from sharding.local.files import flush_to_disk
from sharding.local.installation import find_installation

INFO_FILE = "backup.json"

# Takes the activity, the amount done and the total.
OnProgress = Callable[[str, int, int], None]


class NodeCopy(msgspec.Struct):
    node: str
    bytes: int
    databases: list[str]
    # A server needs these two settings to start on the copy.
    libraries: str
    max_prepared_transactions: int


class BackupInfo(msgspec.Struct):
    """The content of `backup.json`. It holds no secret."""

    format: Literal[1]
    postgresql: int
    database: str
    # The owners of the database's SECURITY DEFINER functions.
    owners: list[str]
    # The coordinator is first.
    nodes: list[NodeCopy]
    point: RestorePoint


def node_folder(folder: Path, number: int) -> Path:
    return folder / f"node-{number}"


def read_backup_info(folder: Path) -> BackupInfo:
    try:
        return msgspec.json.decode((folder / INFO_FILE).read_bytes(), type=BackupInfo)
    except FileNotFoundError:
        raise ClusterError(f"{folder} is no finished backup: it has no {INFO_FILE}.") from None
    except msgspec.DecodeError as error:
        raise ClusterError(f"{INFO_FILE} is damaged, or of a newer release: {error}") from None


def check_node(folder: Path, info: BackupInfo, number: int) -> None:
    """Verifies each file's checksum, and each WAL record up to the restore point."""
    programs, node = find_installation(info.postgresql).bin, info.nodes[number].node
    data, wal = (node_folder(folder.absolute(), number) / part for part in ("data", "wal"))

    def run(program: str, *arguments: str | Path) -> None:
        done = subprocess.run([programs / program, "--quiet", *arguments], capture_output=True)
        if done.returncode:
            why = done.stderr.decode(errors="replace").strip()
            raise ClusterError(f"The backup of {node} is damaged. {why}")

    run("pg_verifybackup", "--exit-on-error", "--no-parse-wal", data)
    [needed] = json.loads((data / "backup_manifest").read_bytes())["WAL-Ranges"]
    span = f"--start={needed['Start-LSN']}", f"--end={info.point.positions[node]}"
    run("pg_waldump", f"--path={wal}", f"--timeline={needed['Timeline']}", *span)


def check_target(folder: Path, size: int) -> None:
    if os.path.lexists(folder):
        raise ClusterError(f"{folder} exists. Name a new folder.")
    if (draft := _draft_of(folder)).exists():
        raise ClusterError(f"{draft} is being written, or was left by a killed run. Delete it.")
    free = shutil.disk_usage(next(p for p in folder.absolute().parents if p.exists())).free
    if free < size:
        raise ClusterError(f"{folder} needs {size // 10**6:,} MB, and {free // 10**6:,} are free.")


@contextmanager
def building_folder(folder: Path) -> Iterator[Path]:
    """Yields a private draft folder, and renames it to `folder` once it is complete."""
    draft = _draft_of(folder.resolve())
    draft.mkdir(mode=0o700, parents=True)
    try:
        yield draft
        for path in (*draft.iterdir(), draft):
            flush_to_disk(path)
        draft.rename(folder)
        flush_to_disk(draft.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _draft_of(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.partial")
