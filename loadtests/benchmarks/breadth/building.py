"""Builds a made-up ledger in a folder, once. Later runs find it there."""

from copy import deepcopy
from datetime import UTC, date, datetime
from pathlib import Path

import msgspec

from app.books.closing.service import close_day
from app.books.verify.service import OnProgress
from app.employers.funding.crediting import credit_due_pages
from app.events.jobs import relay_jobs
from app.ledger.calendar import DAY, Calendar
from app.ledger.running import run_with_services
from app.ledger.services import Services, check_schema
from app.platform.settings import DatabaseSettings
from app.worker import JOBS
from loadtests.benchmarks.breadth.history import write_history
from loadtests.benchmarks.breadth.population import Population, Size
from loadtests.harness.errors import BenchmarkError
from sharding.connections import connect
from sharding.local.cluster import DATABASE, LocalCluster
from sharding.local.files import write_private

MANIFEST = "breadth.json"

_UNVACUUMED = "SELECT relid::regclass::text FROM pg_stat_user_tables WHERE n_ins_since_vacuum > 100"
_HOT_FILES = """
    SELECT pg_relation_filepath(oid) FROM pg_class
    WHERE relname ~ '^(wallets|card_directory|requests_pkey)' AND relkind IN ('r', 'i')
"""


class Manifest(msgspec.Struct):
    size: Size
    last_day: date | None = None
    built: bool = False

    def save(self, folder: Path) -> None:
        write_private(folder / MANIFEST, msgspec.json.encode(self))


def claim_folder(folder: Path, size: Size) -> Manifest:
    """The benchmark writes into the past, so it must never take over somebody's ledger."""
    if not (folder / MANIFEST).exists():
        if folder.exists() and any(folder.iterdir()):
            raise BenchmarkError(f"{folder} is not empty, and this benchmark did not make it.")
        folder.mkdir(parents=True, exist_ok=True)
        Manifest(size).save(folder)
    manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
    if (had := manifest.size) != size:
        raise BenchmarkError(
            f"{folder} has {had.wallets:,} wallets and {had.events:,} events over "
            f"{had.months} months. Ask for that size, or choose another --dir."
        )
    return manifest


def build(cluster: LocalCluster, manifest: Manifest, on_progress: OnProgress) -> Population:
    """Does nothing to a ledger that is already built."""
    *_, zone = check_schema(DatabaseSettings())
    calendar = Calendar(zone)
    manifest.last_day = manifest.last_day or calendar.day_of(datetime.now(UTC)) - DAY
    manifest.save(cluster.folder)
    population = Population(manifest.size, calendar, manifest.last_day)

    async def close_days(services: Services) -> None:
        days = (population.last_day - population.first_day).days + 1
        for number in range(days):
            await close_day(services, population.first_day + number * DAY)
            on_progress("Closing days", number, days)

    if not manifest.built:
        write_history(cluster.admin_url, population, on_progress)
        on_progress("Completing orders, and vacuuming", 0, 1)
        run_with_services(_complete_orders_and_empty_outbox, timeout_seconds=60)
        vacuum_and_warm_up(cluster)
        run_with_services(close_days, timeout_seconds=60)
        manifest.built = True
        manifest.save(cluster.folder)
    return population


async def _complete_orders_and_empty_outbox(services: Services) -> None:
    async with relay_jobs(services) as jobs:
        for job in (*jobs, credit_due_pages):
            while await job(services):
                pass


async def catch_up(services: Services) -> None:
    """Does the work that a new worker would find, such as closing the days since the last run."""
    for job in deepcopy(JOBS):
        while await job(services):
            pass


def vacuum_and_warm_up(cluster: LocalCluster) -> None:
    """A ledger that has run for long is vacuumed, and has what purchases read in memory."""
    for server in cluster.servers:
        with connect(server.url(DATABASE)) as node:
            node.execute("SET citus.override_table_visibility = off")
            for (table,) in node.execute(_UNVACUUMED).fetchall():
                node.execute(f"VACUUM ANALYZE {table}".encode())
            node.execute("CHECKPOINT")
            for (name,) in node.execute(_HOT_FILES):
                for path in (server.folder / name, *server.folder.glob(f"{name}.*")):
                    with path.open("rb") as file:
                        while file.read(2**20):
                            pass
