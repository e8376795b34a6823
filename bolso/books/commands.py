"""The options and help of the commands for the books. Each has a module of the same name."""

import os
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from bolso.reporting import AsJson, DryRun, Yes

books = typer.Typer()

DATE_FORMATS = ["%Y-%m-%d", "%d/%m/%Y"]
JOBS = min(os.cpu_count() or 1, 8)

Wallet = Annotated[str | None, typer.Option(help="Only this wallet's or employer's id.")]
Jobs = Annotated[int, typer.Option(min=1, max=64, help="Processes that replay events.")]


@books.command()
def close_day(
    date: Annotated[
        datetime | None,
        typer.Option(formats=DATE_FORMATS, help="The last day. By default, yesterday."),
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, help="Seconds to wait for transactions that are still open.")
    ] = 30,
    as_json: AsJson = False,
) -> None:
    """Close each business day that has ended, and print its digest. Safe to repeat."""
    from bolso.books.close_day import run

    run(date and date.date(), wait, as_json)


@books.command()
def verify(
    wallet: Wallet = None,
    deep: Annotated[
        bool, typer.Option("--deep", help="Also check stored answers and purchases' positions.")
    ] = False,
    digests: Annotated[
        list[str] | None,
        typer.Option("--digest", help="A closed day's digest, which history must still match."),
    ] = None,
    jobs: Jobs = JOBS,
    as_json: AsJson = False,
) -> None:
    """Replay events against balances, snapshots, sequences, hashes, closed days and transfers."""
    from bolso.books.verify import run

    run(wallet, deep, digests or [], jobs, as_json)


@books.command()
def rebuild(
    wallet: Wallet = None, jobs: Jobs = JOBS, dry_run: DryRun = False, as_json: AsJson = False
) -> None:
    """Restore from the events each projection that differs from them."""
    from bolso.books.rebuild import run

    run(wallet, jobs, dry_run, as_json)


@books.command()
def repair(dry_run: DryRun = False, yes: Yes = False, as_json: AsJson = False) -> None:
    """Finish the transfers between wallets that lost one side, as when a standby is promoted."""
    from bolso.books.repair import run

    run(dry_run, yes, as_json)


@books.command()
def reconcile(
    file: Annotated[
        Path, typer.Argument(exists=True, dir_okay=False, help="CSV, XLSX, XLS or ODS.")
    ],
    date: Annotated[
        datetime, typer.Option(formats=DATE_FORMATS, help="The business day that it covers.")
    ],
    through: Annotated[
        datetime | None,
        typer.Option(formats=DATE_FORMATS, help="Its last day, if it covers several."),
    ] = None,
    processor: Annotated[
        str | None, typer.Option(help="Only messages from tokens with this subject.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Write the differences there, as CSV.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare a processor's clearing file with the ledger. Fails if they differ."""
    if out and (not out.parent.is_dir() or (out.exists() and out.samefile(file))):
        message = "must be in a folder that exists, and not be the clearing file"
        raise typer.BadParameter(message, param_hint="--out")
    from bolso.books.reconcile import run

    days = date.date(), (through or date).date()
    run(file, days, processor, out, as_json)


@books.command()
def archive(
    folder: Annotated[Path, typer.Option("--dir", help="Where the Parquet files are kept.")],
    keep: Annotated[int, typer.Option(min=0, help="Closed months to leave in the database.")] = 3,
    restore: Annotated[
        datetime | None,
        typer.Option(formats=["%Y-%m"], help="Bring back this month and the later ones instead."),
    ] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Move the oldest closed months to Parquet, check the copies, and drop their partitions."""
    from bolso.books.archive import run

    run(folder, keep, restore and restore.date(), dry_run, yes, as_json)
