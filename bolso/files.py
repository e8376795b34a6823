"""The commands that upload HR's spreadsheets."""

from pathlib import Path
from typing import Annotated

import typer

from bolso.reporting import AsJson, DryRun

files = typer.Typer()

File = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="CSV or XLSX.")]
Employer = Annotated[str, typer.Option(help="The employer's id.")]


@files.command()
def fund(
    file: File,
    employer: Employer,
    external_id: Annotated[
        str | None,
        typer.Option(help="Such as the month. By default, the same credits are paid only once."),
    ] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Upload a funding file to BOLSO_API_URL, and wait until everyone is credited."""
    from bolso import uploads

    uploads.fund(file, employer, external_id, dry_run, as_json)


@files.command()
def enrol(file: File, employer: Employer, dry_run: DryRun = False, as_json: AsJson = False) -> None:
    """Upload a file of employees and their cards to BOLSO_API_URL. Safe to repeat."""
    from bolso import uploads

    uploads.enrol(file, employer, dry_run, as_json)
