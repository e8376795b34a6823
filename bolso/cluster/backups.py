"""The course of a backup, a restore and a restore point: look, show the plan, ask, and run."""

import shlex
import time
from contextlib import nullcontext
from pathlib import Path

import msgspec
from rich.filesize import decimal

from app.operations.cluster.audit import LedgerAudit
from app.operations.cluster.ledger import change_lock
from bolso.cluster.tasks import as_admin
from bolso.reporting import confirm, progress, report, say
from sharding.cluster.backup import Backup
from sharding.cluster.backup_folder import check_target, node_folder
from sharding.cluster.changes import Changes
from sharding.cluster.restore import Restore
from sharding.cluster.restore_point import RestorePoint, find_sources, mark_restore_point


class Part(msgspec.Struct, omit_defaults=True):
    node: str
    folder: str
    bytes: int
    new_address: str | None = None


class Outcome(msgspec.Struct):
    dry_run: bool
    summary: str
    nodes: list[Part] = []
    point: RestorePoint | None = None
    seconds: float = 0
    result: str = "Nothing was changed."


def backup(folder: Path, max_rate: float | None, dry_run: bool, yes: bool, as_json: bool) -> None:
    with as_admin() as coordinator:
        alone = Changes(coordinator, LedgerAudit()).alone(change_lock(coordinator))
        with nullcontext() if dry_run else alone:
            job = Backup(coordinator)
            parts = [
                Part(copy.node, str(node_folder(folder, number)), copy.bytes)
                for number, copy in enumerate(job.nodes)
            ]
            check_target(folder, sum(part.bytes for part in parts))
            outcome = Outcome(dry_run, f"Back up to {folder}. {_who_waits(len(parts))}", parts)
            if _goes_ahead(outcome, yes, as_json):
                began = time.monotonic()
                with progress() as show:
                    point = job.take(folder, int((max_rate or 0) * 1000), show).point
                outcome.point, outcome.seconds = point, round(time.monotonic() - began, 1)
                outcome.result = (
                    f"Backed up and checked in {outcome.seconds} s, {_describe(point)}\n"
                    f"{folder} holds personal data and passwords, and is not encrypted."
                )
    report(outcome, as_json, lambda done: print(done.result))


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
    copies, point, new = job.contents.nodes, job.contents.point, list(job.addresses.values())
    parts = [
        Part(copies[n].node, str(node_folder(folder, n)), copies[n].bytes, str(new[n]))
        for n in job.numbers
    ]
    check_target(folder, sum(part.bytes for part in parts))
    with progress() as show:
        job.check(show)
    summary = f"The backup is whole. Restore it as of {point.at:%F %T} UTC."
    outcome = Outcome(dry_run, summary, parts, point)
    if _goes_ahead(outcome, yes, as_json):
        began = time.monotonic()
        with progress() as show:
            job.run(folder, show)
        outcome.seconds = round(time.monotonic() - began, 1)
        start = (
            f"Start it with `bolso dev --dir {shlex.quote(str(folder))} --port 8001 --no-demo`"
            if job.is_trial
            else "Synchronous replicas are turned off, and so is WAL archiving until you ALTER "
            "SYSTEM RESET archive_mode and archive_command. Once every node is restored, start "
            "each at its new address"
        )
        outcome.result = f"Restored in {outcome.seconds} s. {start}, and run `bolso verify`."
    report(outcome, as_json, lambda done: print(done.result))


def restore_point(dry_run: bool, yes: bool, as_json: bool) -> None:
    with as_admin() as coordinator:
        coordinator.keep_session()
        sources = find_sources(coordinator)
        nodes = ", ".join(str(source.node) for source in sources)
        outcome = Outcome(dry_run, f"Mark a restore point on {nodes}. {_who_waits(len(sources))}")
        if _goes_ahead(outcome, yes, as_json):
            outcome.point = mark_restore_point(sources, coordinator.table, say)
            outcome.result = f"Marked {outcome.point.name}, {_describe(outcome.point)}"
    report(outcome, as_json, lambda done: print(done.result))


def _goes_ahead(plan: Outcome, yes: bool, as_json: bool) -> bool:
    lines = [plan.summary]
    for part in plan.nodes:
        becomes = f", as {part.new_address}" if part.new_address else ""
        lines.append(f"  {part.node} ({decimal(part.bytes)}) into {part.folder}{becomes}")
    if as_json:
        say("\n".join(lines))
    else:
        print(*lines, sep="\n", flush=True)
    if not plan.dry_run and not yes:
        confirm()
    return not plan.dry_run


def _who_waits(nodes: int) -> str:
    return "Writers pause once, briefly." if nodes > 1 else "Writers don't pause."


def _describe(point: RestorePoint) -> str:
    paused = f" Writers paused for {point.paused_ms:.0f} ms." if point.paused_ms else ""
    return f"as of {point.at:%F %T} UTC.{paused}"
