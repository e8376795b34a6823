"""What each `bolso cluster` command finds, or proposes to do."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from uuid import UUID

import msgspec

from app.operations.cluster.audit import LedgerAudit
from app.operations.cluster.ledger import (
    EVENTS,
    HotWallet,
    connect_to_coordinator,
    diagnose,
    hottest_wallets,
    service_roles,
)
from app.platform.ids import EMPLOYER, WALLET
from app.platform.settings import AdminSettings, MigrationSettings
from sharding.cluster import auditing, membership, plans
from sharding.cluster.changes import Changes
from sharding.cluster.coordinator import ClusterError, Coordinator, parse_node
from sharding.cluster.doctor import examine_node
from sharding.cluster.findings import Finding
from sharding.cluster.survey import Survey, survey_over
from sharding.cluster.tls import check_tls
from sharding.shard_map import Node

# Enough to show the skew of writes in a plan.
GLANCE_SECONDS = 1.5

# The worker writes to those that are left out all day long, with the owner's rights.
_TABLES_OF_RECORD = """
    SELECT relname FROM pg_class
    WHERE relkind IN ('r', 'p') AND relnamespace = 'public'::regnamespace
        AND relname NOT IN ('outbox', 'card_copies', 'seal')
"""


class Status(Survey):
    hottest_wallets: list[HotWallet]


class Place(msgspec.Struct):
    wallet: str
    shard_id: int
    node: str


@dataclass
class Proposal:
    summary: str
    plan: plans.Plan | None = None
    # Runs after the plan's steps, and says what it did.
    finish: Callable[[], str] | None = None
    findings: list[Finding] = field(default_factory=list)
    # The findings that the change itself makes moot.
    waives: Callable[[Finding], bool] = lambda _: False


def as_admin() -> AbstractContextManager[Coordinator]:
    return connect_to_coordinator(AdminSettings().admin_database_url.get_secret_value())


def status(seconds: float) -> Status:
    with as_admin() as coordinator:
        survey = survey_over(coordinator, EVENTS, seconds)
        whole = not any(node.error for node in survey.nodes)
        hottest = hottest_wallets(coordinator, seconds) if whole else []
    return Status(**msgspec.structs.asdict(survey), hottest_wallets=hottest)


def locate(wallet: str) -> Place:
    with as_admin() as coordinator:
        survey = _survey(coordinator, 0)
        shard = plans.shard_of(survey, _wallet_id(coordinator, survey, wallet))
    return Place(wallet, shard.shard_id, shard.node)


def doctor() -> list[Finding]:
    with as_admin() as coordinator:
        names = ("BOLSO_ADMIN_DATABASE_URL", "BOLSO_DATABASE_URL")
        return [
            *diagnose(coordinator),
            *check_tls(coordinator, {name: url for name in names if (url := os.getenv(name))}),
            *auditing.check_auditing(coordinator, service_roles(coordinator)),
        ]


def audit(coordinator: Coordinator) -> Proposal:
    auditing.check_can_audit(coordinator)
    service = service_roles(coordinator)
    watched = {name: "INSERT, UPDATE, DELETE" for (name,) in coordinator.rows(_TABLES_OF_RECORD)}
    watched["employee_directory"] += ", SELECT"

    def finish() -> str:
        auditing.start_auditing(coordinator, service, watched)
        return "pgaudit records each new session, in each node's own log."

    return Proposal(f"Record what every login does, but {' and '.join(service)}.", None, finish)


def add_node(coordinator: Coordinator, address: str) -> Proposal:
    node, survey = parse_node(address), _survey(coordinator, 0)

    def finish() -> str:
        membership.add_node(coordinator, node)
        return f"{node} takes shards. `bolso cluster rebalance` moves some to it."

    known = any(state.node == str(node) for state in survey.nodes)
    findings = [] if known else examine_node(coordinator, node)
    summary = f"Add {node} as a worker. No shard moves."
    # One that joined halfway has faults, which adding it again mends.
    mended = {(str(node), "metadata_sync"), (str(node), "authentication")}
    return Proposal(summary, None, finish, findings, lambda f: (f.node, f.check) in mended)


def rebalance(coordinator: Coordinator, by: plans.Measure, seconds: float) -> Proposal:
    survey = _survey(coordinator, seconds if by == "load" else GLANCE_SECONDS)
    return Proposal(f"Rebalance by {by}.", plans.plan_rebalance(coordinator, survey, by))


def drain(coordinator: Coordinator, address: str) -> Proposal:
    node = parse_node(address)

    # Only at the end, so that a drain that is given up leaves no node shut out.
    def finish() -> str:
        membership.set_takes_shards(coordinator, node, False)
        return f"{node} has no shards, and takes none."

    plan = plans.plan_drain(coordinator, _survey(coordinator), node)
    return Proposal(f"Drain {node}.", plan, finish)


def remove_node(coordinator: Coordinator, address: str) -> Proposal:
    node = parse_node(address)
    _survey(coordinator, 0)
    membership.check_removable(coordinator, node)

    def finish() -> str:
        membership.remove_node(coordinator, node)
        return f"{node} has left the cluster, and may be shut down."

    summary = f"Remove {node}, which has no shards."
    return Proposal(summary, None, finish, waives=lambda finding: finding.node == str(node))


def split(coordinator: Coordinator, shard_id: int, to: str | None) -> Proposal:
    survey = _survey(coordinator)
    for shard in survey.shards:
        if shard.shard_id == shard_id:
            plan = plans.plan_split(survey, shard, _target(coordinator, to))
            return Proposal(f"Split shard {shard_id}.", plan)
    if (changes := Changes(coordinator, LedgerAudit())).was_split(shard_id):
        plan = plans.plan_homecoming(survey, changes.unsettled_parts())
        return Proposal(f"Shard {shard_id} has been split already.", plan)
    raise ClusterError(f"There is no shard {shard_id}. `bolso cluster status --shards` lists them.")


def isolate(coordinator: Coordinator, wallet: str, to: str | None) -> Proposal:
    survey = _survey(coordinator)
    key, target = _wallet_id(coordinator, survey, wallet), _target(coordinator, to)
    unsettled = Changes(coordinator, LedgerAudit()).unsettled_parts()
    return Proposal(f"Isolate {wallet}.", plans.plan_isolation(survey, key, target, unsettled))


def distribute(coordinator: Coordinator, address: str | None) -> Proposal:
    # Alembic takes long to import, and no other command here needs it.
    from schema.migrate import migrate

    settings, info = MigrationSettings(), coordinator.connection.info
    node = parse_node(address) if address else Node(info.host, info.port)
    if coordinator.is_distributed():
        if not address or coordinator.registered_nodes()[0].node == node:
            return Proposal("This ledger is distributed already.")

        def readdress() -> str:
            membership.become_coordinator(coordinator, node)
            return f"Workers reach the coordinator at {node}."

        return Proposal(f"Change the coordinator's address to {node}.", None, readdress)
    membership.check_can_coordinate(coordinator)

    def finish() -> str:
        membership.become_coordinator(coordinator, node)
        # The migration has its own lock, and may need ours to make a partition.
        coordinator.rows("SELECT pg_advisory_unlock_all()")
        done = migrate(coordinator.url, settings.database_url.get_secret_value(), may_copy=True)
        return (
            f"The ledger is on Citus {done.citus}, with every row. Writes paused for "
            f"{done.paused_seconds:.1f} s. Next: `bolso cluster add-node`."
        )

    size = coordinator.value("SELECT pg_size_pretty(pg_database_size(current_database()))")
    summary = (
        f"Copy the ledger's {size} into 32 shards on this server, which becomes the coordinator "
        f"at {node}. It needs as much free disk again, and the API answers 503 meanwhile."
    )
    if node.host in ("localhost", "127.0.0.1", "::1"):
        summary += " Workers on other machines can't reach that address: see --address."
    return Proposal(summary, None, finish)


def _survey(coordinator: Coordinator, seconds: float = GLANCE_SECONDS) -> Survey:
    survey = survey_over(coordinator, EVENTS, seconds)
    if not survey.shards:
        raise ClusterError(
            "This ledger is on plain PostgreSQL, with no shards. See `bolso cluster distribute`."
        )
    return survey


def _target(coordinator: Coordinator, address: str | None) -> str | None:
    if address and not coordinator.registered_node(parse_node(address)).takes_shards:
        raise ClusterError(f"{address} takes no shards. `bolso cluster add-node` changes that.")
    return address and str(parse_node(address))


def _wallet_id(coordinator: Coordinator, survey: Survey, text: str) -> UUID:
    key = WALLET.parse(text) or EMPLOYER.parse(text) or WALLET.parse(WALLET.prefix + text.lower())
    if not key:
        raise ClusterError("Name a wallet by its id, such as wal_0194f3a2-….")
    # Where its node is down, its place is what the DBA needs most.
    down = {node.node for node in survey.nodes if node.error}
    exists = "SELECT true FROM wallets WHERE wallet_id = %s"
    if plans.shard_of(survey, key).node not in down and not coordinator.value(exists, key):
        raise ClusterError(f"There is no wallet {text}.")
    return key
