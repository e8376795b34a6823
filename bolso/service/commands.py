"""The commands that run the service: `dev`, `migrate`, `serve` and `worker`."""

from pathlib import Path
from typing import Annotated

import typer

service = typer.Typer()

Port = Annotated[int, typer.Option(min=1, max=65535, help="The API's port.")]
Processes = Annotated[int, typer.Option(min=1, max=64, help="API processes.")]


@service.command()
def dev(
    folder: Annotated[Path, typer.Option("--dir", help="Where the data is kept.")] = Path(".bolso"),
    port: Port = 8000,
    workers: Annotated[
        int | None,
        typer.Option(
            min=0, max=16, help="Citus workers: 2 where Citus is installed. 0 is plain PostgreSQL."
        ),
    ] = None,
    spare: Annotated[int, typer.Option(min=0, max=16, help="Nodes outside the cluster.")] = 0,
    processes: Processes = 1,
    demo: Annotated[bool, typer.Option(help="Load an employer and three funded cards.")] = True,
) -> None:
    """Run database, API and worker on this machine, until Ctrl-C."""
    from bolso.service.dev import run_dev

    run_dev(folder, port, workers, spare, processes, demo)


@service.command()
def migrate() -> None:
    """Bring the database up to this release. Safe to repeat."""
    from app.platform.settings import MigrationSettings
    from bolso.reporting import say
    from schema.migrate import migrate

    settings = MigrationSettings()
    done = migrate(
        settings.admin_database_url.get_secret_value(),
        settings.database_url.get_secret_value(),
        settings.time_zone,
        on_wait=say,
    )
    engine = f"Citus {done.citus}" if done.citus else "plain PostgreSQL"
    if done.was != done.now:
        print(f"Migrated to schema {done.now}, on {engine}.")
    elif done.installed:
        print(f"Updated {', '.join(done.installed)} in schema {done.now}, on {engine}.")
    else:
        print(f"Already at schema {done.now}, on {engine}.")


@service.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
    processes: Processes = 1,
) -> None:
    """Serve the HTTP API."""
    from app.server import serve

    serve(host, port, processes)


@service.command()
def worker(
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="Serve /metrics on this port.")
    ] = None,
    metrics_host: Annotated[str, typer.Option(help="The address for /metrics.")] = "127.0.0.1",
) -> None:
    """Run the background jobs."""
    import uvloop

    from app.platform.logs import configure_logs
    from app.platform.settings import DatabaseSettings
    from app.platform.telemetry.processes import serve_metrics
    from app.platform.telemetry.tracing import exporting_traces
    from app.worker import run_worker

    configure_logs()
    if metrics_port:
        serve_metrics(metrics_host, metrics_port)
    with exporting_traces("bolso-worker"):
        uvloop.run(run_worker(DatabaseSettings()))
