"""What the cluster's commands need first: the admin's connection, the shards and a wallet."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from uuid import UUID

from app.operations.cluster.ledger import EVENTS, change_lock, connect_to_coordinator
from app.platform.ids import EMPLOYER, WALLET
from app.platform.settings import AdminSettings
from sharding.cluster import plans
from sharding.cluster.changes import exclusive_change
from sharding.cluster.coordinator import ClusterError, Coordinator
from sharding.cluster.survey import Survey, survey_over
from sharding.connections import IS_WORKER

# Writes are counted for this long, which is enough to show their skew in a plan.
SAMPLE_SECONDS = 1.5


@contextmanager
def connect_as_admin() -> Iterator[Coordinator]:
    url = AdminSettings().admin_database_url.get_secret_value()
    with connect_to_coordinator(url) as coordinator:
        if coordinator.has_citus() and coordinator.value(IS_WORKER):
            raise ClusterError(
                "BOLSO_ADMIN_DATABASE_URL leads to a Citus worker. It must name the coordinator."
            )
        if not coordinator.value("SELECT to_regclass('ledger')"):
            raise ClusterError(
                f"The database {coordinator.connection.info.dbname} has no ledger. `bolso migrate` "
                "makes one, and names any right that it lacks."
            )
        yield coordinator


@contextmanager
def holding_change_lock(coordinator: Coordinator, dry_run: bool) -> Iterator[None]:
    """One change or backup runs at a time. A dry run changes nothing, so it takes no lock."""
    try:
        with nullcontext() if dry_run else exclusive_change(coordinator, change_lock(coordinator)):
            yield
    except KeyboardInterrupt:
        raise ClusterError("It was stopped before its end. Run the command again.") from None


def survey_shards(coordinator: Coordinator, seconds: float = SAMPLE_SECONDS) -> Survey:
    survey = survey_over(coordinator, EVENTS, seconds)
    if not survey.shards:
        raise ClusterError(
            "This ledger is on plain PostgreSQL, with no shards. See `bolso cluster distribute`."
        )
    return survey


def find_wallet_id(coordinator: Coordinator, survey: Survey, text: str) -> UUID:
    key = WALLET.parse(text) or EMPLOYER.parse(text) or WALLET.parse(WALLET.prefix + text.lower())
    if not key:
        raise ClusterError("Name a wallet by its id, such as wal_0194f3a2-….")
    # If the wallet's node is down, skip the check that it exists. The DBA still needs its shard.
    down = {node.node for node in survey.nodes if node.error}
    exists = "SELECT true FROM wallets WHERE wallet_id = %s"
    if plans.shard_of(survey, key).node not in down and not coordinator.value(exists, key):
        raise ClusterError(f"There is no wallet {text}.")
    return key
