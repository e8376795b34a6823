"""A made-up ledger in a folder: built once, and then migrated and started for each run."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec

from app.books.closing import service as closing
from app.books.verify.service import OnProgress
from app.ledger.calendar import DAY, Calendar
from app.ledger.running import run_with_services
from app.ledger.services import Services
from app.worker import JOBS
from loadtests.benchmarks.breadth.history import write_history
from loadtests.benchmarks.breadth.population import Population, Size
from loadtests.harness.deployment import deploy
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


@dataclass
class Ledger:
    cluster: LocalCluster
    population: Population


@contextmanager
def kept_ledger(
    folder: Path, size: Size, workers: int, with_spare: bool, on_progress: OnProgress
) -> Iterator[Ledger]:
    """Meanwhile the BOLSO_* variables name it."""
    manifest, cluster = _manifest_of(folder, size), LocalCluster(folder, workers, int(with_spare))
    with cluster.running(), deploy(cluster):
        with connect(cluster.admin_url) as admin:
            [(zone,)] = admin.execute("SELECT time_zone FROM ledger")
        calendar = Calendar(ZoneInfo(zone))
        manifest.last_day = manifest.last_day or calendar.day_of(datetime.now(UTC)) - DAY
        _save(folder, manifest)
        ledger = Ledger(cluster, Population(size, calendar, manifest.last_day))
        if not manifest.built:
            _build(ledger, on_progress)
            _save(folder, msgspec.structs.replace(manifest, built=True))
        yield ledger


async def catch_up(services: Services) -> None:
    """Does what a new worker would start with, such as closing the days since the last run."""
    for job in deepcopy(JOBS):
        while await job(services):
            pass


def _manifest_of(folder: Path, size: Size) -> Manifest:
    if (folder / MANIFEST).exists():
        manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
        if (had := manifest.size) != size:
            raise BenchmarkError(
                f"{folder} has {had.wallets:,} wallets and {had.events:,} events over "
                f"{had.months} months. Ask for that size, or choose another --dir."
            )
        return manifest
    # The benchmark writes into history, so it must never take over somebody's ledger.
    if folder.exists() and any(folder.iterdir()):
        raise BenchmarkError(f"{folder} is not empty, and this benchmark did not make it.")
    folder.mkdir(parents=True, exist_ok=True)
    _save(folder, manifest := Manifest(size))
    return manifest


def _save(folder: Path, manifest: Manifest) -> None:
    write_private(folder / MANIFEST, msgspec.json.encode(manifest))


def _build(ledger: Ledger, on_progress: OnProgress) -> None:
    cluster, population = ledger.cluster, ledger.population

    async def close_days(services: Services) -> None:
        days = (population.last_day - population.first_day).days + 1
        for number in range(days):
            await closing.close_day(services, population.first_day + number * DAY)
            on_progress("Closing days", number, days)

    write_history(cluster.admin_url, population, on_progress)
    on_progress("Vacuuming", 0, 1)
    tidy(cluster)
    run_with_services(close_days, timeout_seconds=60)


def tidy(cluster: LocalCluster) -> None:
    """Leaves it like one that has long run: vacuumed, and with what purchases read in memory."""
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
