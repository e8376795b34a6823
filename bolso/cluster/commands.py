"""The options and help of `bolso cluster`."""

import signal
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from bolso.reporting import AsJson, DryRun, Yes, report

cluster = typer.Typer(
    help="Look at the cluster and change it, as the user of BOLSO_ADMIN_DATABASE_URL.",
    no_args_is_help=True,
)

Address = Annotated[
    str, typer.Argument(metavar="HOST:PORT", help="The node's address, from the coordinator.")
]
Wallet = Annotated[str, typer.Argument(help="A wallet's or an employer's id.")]
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="CHECK", help="Go on despite this check of `doctor`.")
]
Seconds = Annotated[float, typer.Option(min=1, max=3600, help="How long to watch writes.")]


@cluster.callback()
def stop_cleanly_on_signals() -> None:
    # A script's background job starts with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)


@cluster.command()
def status(
    seconds: Seconds = 3,
    shards: Annotated[bool, typer.Option("--shards", help="List every shard.")] = False,
    as_json: AsJson = False,
) -> None:
    """Nodes, shards, sizes, write rates, skew, the hottest wallets, and moves in progress."""
    from bolso.cluster import inspection, output

    result = inspection.status(seconds)
    report(result, as_json, lambda found: output.show_status(found, shards))


@cluster.command()
def locate(wallet: Wallet, as_json: AsJson = False) -> None:
    """A wallet's shard and node."""
    from bolso.cluster import inspection

    report(
        inspection.locate(wallet),
        as_json,
        lambda found: print(f"{found.wallet} is in shard {found.shard_id}, on {found.node}."),
    )


@cluster.command()
def doctor(as_json: AsJson = False) -> None:
    """Check every node, and give the fix for each finding. Exits with 1 if one is an error."""
    from bolso.cluster import inspection, output

    findings = inspection.doctor()
    ok = all(finding.severity != "error" for finding in findings)
    report(
        {"ok": ok, "findings": findings},
        as_json,
        lambda _: print(output.describe_findings(findings)),
    )
    raise typer.Exit(not ok)


@cluster.command()
def add_node(
    node: Address,
    dry_run: DryRun = False,
    yes: Yes = False,
    ignore: Ignore = None,
    as_json: AsJson = False,
) -> None:
    """Add a worker, or let a drained one take shards again. `rebalance` then fills it."""
    from bolso.cluster import proposals
    from bolso.cluster.changes import run_change

    run_change(partial(proposals.add_node, address=node), dry_run, yes, ignore, as_json)


@cluster.command()
def rebalance(
    by: Annotated[
        Literal["size", "count", "load"], typer.Option(help="What to even out.")
    ] = "size",
    seconds: Seconds = 10,
    dry_run: DryRun = False,
    yes: Yes = False,
    ignore: Ignore = None,
    as_json: AsJson = False,
) -> None:
    """Move shards until the nodes are even."""
    from bolso.cluster import proposals
    from bolso.cluster.changes import run_change

    run_change(partial(proposals.rebalance, by=by, seconds=seconds), dry_run, yes, ignore, as_json)


@cluster.command()
def drain(
    node: Address,
    dry_run: DryRun = False,
    yes: Yes = False,
    ignore: Ignore = None,
    as_json: AsJson = False,
) -> None:
    """Move all shards off a node, and keep new ones away from it."""
    from bolso.cluster import proposals
    from bolso.cluster.changes import run_change

    run_change(partial(proposals.drain, address=node), dry_run, yes, ignore, as_json)


@cluster.command()
def remove_node(
    node: Address,
    dry_run: DryRun = False,
    yes: Yes = False,
    ignore: Ignore = None,
    as_json: AsJson = False,
) -> None:
    """Take a drained worker out of the cluster."""
    from bolso.cluster import proposals
    from bolso.cluster.changes import run_change

    run_change(partial(proposals.remove_node, address=node), dry_run, yes, ignore, as_json)


@cluster.command()
def split(
    shard: Annotated[
        int, typer.Argument(min=1, max=2**62, help="Its id, as `status --shards` shows it.")
    ],
    to: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The node for the upper half.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    ignore: Ignore = None,
    as_json: AsJson = False,
) -> None:
    """Split a shard in two."""
    from bolso.cluster import proposals
    from bolso.cluster.changes import run_change

    run_change(partial(proposals.split, shard_id=shard, to=to), dry_run, yes, ignore, as_json)


@cluster.command()
def isolate(
    wallet: Wallet,
    to: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The node for the wallet's shard.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    ignore: Ignore = None,
    as_json: AsJson = False,
) -> None:
    """Give a hot wallet a shard of its own."""
    from bolso.cluster import proposals
    from bolso.cluster.changes import run_change

    run_change(partial(proposals.isolate, wallet=wallet, to=to), dry_run, yes, ignore, as_json)


@cluster.command()
def distribute(
    address: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Where workers will reach this server. By default, the address in the URL.",
        ),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    ignore: Ignore = None,
    as_json: AsJson = False,
) -> None:
    """Turn a ledger on plain PostgreSQL into a Citus one, in place. Writes pause meanwhile."""
    from bolso.cluster import proposals
    from bolso.cluster.changes import run_change

    run_change(partial(proposals.distribute, address=address), dry_run, yes, ignore, as_json)


@cluster.command()
def audit(
    dry_run: DryRun = False, yes: Yes = False, ignore: Ignore = None, as_json: AsJson = False
) -> None:
    """Make pgaudit record, on every node, what all logins but the service's do."""
    from bolso.cluster import proposals
    from bolso.cluster.changes import run_change

    run_change(proposals.audit, dry_run, yes, ignore, as_json)


@cluster.command()
def backup(
    folder: Annotated[Path, typer.Argument(help="A new folder, on this machine.")],
    max_rate: Annotated[
        float | None, typer.Option(min=0.1, max=1000, help="MB a second, from each node.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Copy every node, as of one instant, while purchases go on."""
    from bolso.cluster import backups

    backups.backup(folder, max_rate, dry_run, yes, as_json)


@cluster.command()
def restore(
    backup: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="The folder that `backup` made.")
    ],
    folder: Annotated[Path, typer.Argument(help="A new folder, for the nodes' data.")],
    address: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OLD=NEW",
            help="A node's new address. Give one for each, or none to restore for `bolso dev`.",
        ),
    ] = None,
    only: Annotated[
        str | None, typer.Option(metavar="OLD", help="Restore just this node, on its machine.")
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Check a backup, and make a new cluster of it. It needs no running database."""
    from bolso.cluster import backups

    backups.restore(backup, folder, address or [], only, dry_run, yes, as_json)


@cluster.command()
def restore_point(dry_run: DryRun = False, yes: Yes = False, as_json: AsJson = False) -> None:
    """Mark one instant in every node's WAL, for a restore from a continuous archive."""
    from bolso.cluster import backups

    backups.restore_point(dry_run, yes, as_json)
