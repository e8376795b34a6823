"""Runs `backup`, `restore` and `restore-point`. Each shows its plan and asks first."""

import shlex
import time
from pathlib import Path

import msgspec
from rich.filesize import decimal

from bolso.cluster.admin import connect_as_admin, holding_change_lock
from bolso.reporting import announce, confirm, progress, report, say
from sharding.cluster.backup import Backup
from sharding.cluster.backup_folder import check_target, node_folder
from sharding.cluster.restore import Restore
from sharding.cluster.restore_point import RestorePoint, find_direct_nodes, mark_restore_point


class NodeFolder(msgspec.Struct, omit_defaults=True):
    node: str
    folder: str
    bytes: int
    new_address: str | None = None


class BackupReport(msgspec.Struct):
    dry_run: bool
    summary: str
    nodes: list[NodeFolder] = []
    point: RestorePoint | None = None
    seconds: float = 0
    result: str = "Nothing was changed."


def backup(folder: Path, max_rate: float | None, dry_run: bool, yes: bool, as_json: bool) -> None:
    with connect_as_admin() as coordinator, holding_change_lock(coordinator, dry_run):
        job = Backup(coordinator)
        folders = [
            NodeFolder(copy.node, str(node_folder(folder, number)), copy.bytes)
            for number, copy in enumerate(job.nodes)
        ]
        check_target(folder, sum(node.bytes for node in folders))
        plan = BackupReport(
            dry_run, f"Back up to {folder}. {_describe_pause(len(folders))}", folders
        )
        if _show_and_confirm(plan, yes, as_json):
            began = time.monotonic()
            with progress() as show:
                point = job.take(folder, int((max_rate or 0) * 1000), show).point
            plan.point, plan.seconds = point, round(time.monotonic() - began, 1)
            plan.result = (
                f"Backed up and checked in {plan.seconds} s, {_describe(point)}\n"
                f"{folder} holds personal data and passwords, and is not encrypted."
            )
    report(plan, as_json, lambda done: print(done.result))


def restore(
    source: Path,
    folder: Path,
    addresses: list[str],
    only: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    job = Restore(source, addresses, only)
    copies, point, new = job.info.nodes, job.info.point, list(job.addresses.values())
    folders = [
        NodeFolder(copies[n].node, str(node_folder(folder, n)), copies[n].bytes, str(new[n]))
        for n in job.numbers
    ]
    check_target(folder, sum(node.bytes for node in folders))
    with progress() as show:
        job.check(show)
    summary = f"The backup is whole. Restore it as of {point.at:%F %T} UTC."
    plan = BackupReport(dry_run, summary, folders, point)
    if _show_and_confirm(plan, yes, as_json):
        began = time.monotonic()
        with progress() as show:
            job.run(folder, show)
        plan.seconds = round(time.monotonic() - began, 1)
        start = (
            f"Start it with `bolso dev --dir {shlex.quote(str(folder))} --port 8001 --no-demo`"
            if job.is_for_dev
            else "Synchronous replicas are turned off, and so is WAL archiving until you ALTER "
            "SYSTEM RESET archive_mode and archive_command. Once every node is restored, start "
            "each at its new address"
        )
        plan.result = f"Restored in {plan.seconds} s. {start}, and run `bolso verify`."
    report(plan, as_json, lambda done: print(done.result))


def restore_point(dry_run: bool, yes: bool, as_json: bool) -> None:
    with connect_as_admin() as coordinator:
        coordinator.require_session()
        direct_nodes = find_direct_nodes(coordinator)
        nodes = ", ".join(str(direct.node) for direct in direct_nodes)
        plan = BackupReport(
            dry_run, f"Mark a restore point on {nodes}. {_describe_pause(len(direct_nodes))}"
        )
        if _show_and_confirm(plan, yes, as_json):
            plan.point = mark_restore_point(direct_nodes, coordinator.table, say)
            plan.result = f"Marked {plan.point.name}, {_describe(plan.point)}"
    report(plan, as_json, lambda done: print(done.result))


def _show_and_confirm(plan: BackupReport, yes: bool, as_json: bool) -> bool:
    lines = [plan.summary]
    for node in plan.nodes:
        becomes = f", as {node.new_address}" if node.new_address else ""
        lines.append(f"  {node.node} ({decimal(node.bytes)}) into {node.folder}{becomes}")
    announce("\n".join(lines), as_json)
    if not plan.dry_run and not yes:
        confirm()
    return not plan.dry_run


def _describe_pause(nodes: int) -> str:
    return "Writers pause once, briefly." if nodes > 1 else "Writers don't pause."


def _describe(point: RestorePoint) -> str:
    paused = f" Writers paused for {point.paused_ms:.0f} ms." if point.paused_ms else ""
    return f"as of {point.at:%F %T} UTC.{paused}"
