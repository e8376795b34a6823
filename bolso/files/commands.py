"""The options and help of `bolso fund` and `bolso enrol`."""

from pathlib import Path
from typing import Annotated

import typer

from bolso.reporting import AsJson, DryRun

files = typer.Typer()

File = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="CSV, XLSX, XLS or ODS.")]
Employer = Annotated[str, typer.Option(help="The employer's id.")]
Wait = Annotated[
    float, typer.Option(min=0, help="Give up after this many seconds with no progress.")
]

WAIT_SECONDS = 300


@files.command()
def fund(
    file: File,
    employer: Employer,
    external_id: Annotated[
        str | None,
        typer.Option(help="Such as the month. An id is paid only once. Only a dry run needs none."),
    ] = None,
    dry_run: DryRun = False,
    wait: Wait = WAIT_SECONDS,
    as_json: AsJson = False,
) -> None:
    """Upload a funding file to BOLSO_API_URL, and wait until everyone is credited.

    Exits with 0 if the file is paid, 1 if it is refused, and 2 if an option, a setting or the token
    is wrong. With any other status it may or may not be paid: run the same command again.
    """
    # After an empty shell variable, the next option would be read as the id. A stray space
    # would make a different id, and so pay the file again.
    if external_id and (external_id.startswith("--") or external_id != external_id.strip()):
        message = "may not begin with --, nor begin or end with a space"
        raise typer.BadParameter(message, param_hint="--external-id")
    from bolso.files import uploads

    uploads.fund(file, employer, external_id, dry_run, wait, as_json)


@files.command()
def enrol(
    file: File,
    employer: Employer,
    dry_run: DryRun = False,
    wait: Wait = WAIT_SECONDS,
    as_json: AsJson = False,
) -> None:
    """Upload a file of employees and their cards to BOLSO_API_URL. Safe to repeat.

    Exits with 0 if everyone is enrolled. Its other statuses are those of `bolso fund`.
    """
    from bolso.files import uploads

    uploads.enrol(file, employer, dry_run, wait, as_json)
