"""The course of every change: clean up, check, show the plan, ask, run, and prove."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from functools import partial

import msgspec
import psycopg
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from app.operations.cluster.audit import LedgerAudit
from app.operations.cluster.ledger import change_lock, diagnose
from bolso.cluster.tables import describe_findings, describe_plan, describe_step
from bolso.cluster.tasks import Proposal, as_admin
from bolso.reporting import confirm, report, say
from sharding.cluster.changes import Changes, Checked
from sharding.cluster.coordinator import ClusterError, Coordinator, DamageError
from sharding.cluster.findings import Finding
from sharding.cluster.plans import Plan, Step


class Outcome(msgspec.Struct):
    dry_run: bool
    summary: str
    plan: Plan | None
    findings: list[Finding]
    checked: list[Checked] = []
    result: str = "Nothing was changed."


def run_change(
    propose: Callable[[Coordinator], Proposal],
    dry_run: bool,
    yes: bool,
    ignore: list[str] | None,
    as_json: bool,
) -> None:
    tell = say if as_json else partial(print, flush=True)
    with as_admin() as coordinator:
        changes, sharded = Changes(coordinator, LedgerAudit()), coordinator.is_distributed()
        with nullcontext() if dry_run else changes.alone(change_lock(coordinator)):
            if sharded and not dry_run:
                changes.clean_up()
            findings = diagnose(coordinator)
            try:
                proposal = propose(coordinator)
            except psycopg.Error:
                # A finding explains it better.
                _stop_on_errors(findings, ignore)
                raise
            findings = [f for f in findings if not proposal.waives(f)] + proposal.findings
            _stop_on_errors(findings, ignore)
            if findings:
                tell(describe_findings(findings))
            outcome = Outcome(dry_run, proposal.summary, proposal.plan, findings)
            tell(describe_plan(proposal.summary, proposal.plan))
            if not dry_run:
                if (proposal.finish or (proposal.plan and proposal.plan.steps)) and not yes:
                    confirm()
                _carry_out(changes, proposal, outcome, sharded, tell)
    report(outcome, as_json, lambda done: print(done.result))


def _stop_on_errors(findings: list[Finding], ignore: list[str] | None) -> None:
    if errors := [f for f in findings if f.severity == "error" and f.check not in (ignore or ())]:
        raise ClusterError(f"Nothing was changed. Fix this first:\n{describe_findings(errors)}")


def _carry_out(
    changes: Changes,
    proposal: Proposal,
    outcome: Outcome,
    sharded: bool,
    tell: Callable[[str], None],
) -> None:
    steps = proposal.plan.steps if proposal.plan else []
    for checked in changes.check_unchecked() if sharded else []:
        outcome.checked.append(checked)
        tell(
            f"An earlier {checked.kind} of shard {checked.shard_id} lost nothing: {checked.proof}."
        )
    console = Console(stderr=True, markup=False)
    columns = (
        TextColumn("{task.description}", markup=False),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=len(steps))
        for number, step in enumerate(steps, 1):
            name = describe_step(step)

            def on_phase(phase: str, name: str = name) -> None:
                described = f"{name}: {phase}"
                if bar.disable and described != bar.tasks[task].description:
                    say(described)
                bar.update(task, description=described)

            checked = _run_step(changes, step, on_phase, f"{number - 1} of {len(steps)}")
            outcome.checked.append(checked)
            bar.advance(task)
            shards = ", ".join(map(str, checked.shards))
            tell(f"{number}/{len(steps)} {name}. In shard {shards}, {checked.proof}.")
    results = (
        [f"Done, and nothing was lost, in {len(steps)} step{'s' * (len(steps) > 1)}."]
        if steps
        else []
    )
    if proposal.plan:
        changes.settle()
    if steps and not changes.clean_up():
        results.append("Old copies of shards are left. Citus drops them when they are free.")
    if proposal.finish:
        results.append(proposal.finish())
    outcome.result = " ".join(results) or outcome.result


def _run_step(changes: Changes, step: Step, on_phase: Callable[[str], None], done: str) -> Checked:
    try:
        return changes.run(step, on_phase)
    except DamageError:
        raise
    except (psycopg.Error, ClusterError, KeyboardInterrupt) as error:
        with suppress(psycopg.Error):
            changes.clean_up()
        why = f"failed: {str(error).strip()}" if isinstance(error, Exception) else "was stopped."
        raise ClusterError(
            f"{describe_step(step)} {why}\n"
            f"{done} steps are done. Run the command again to carry on."
        ) from None
