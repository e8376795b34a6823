"""`bolso events`: the commands for sinks and their events."""

import typer

events = typer.Typer(help="Look after the delivery of events.", no_args_is_help=True)
