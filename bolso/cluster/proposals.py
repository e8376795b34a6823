"""What each change of the cluster would do. `changes.py` shows a proposal, and runs it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from app.operations.cluster.integrity import LedgerIntegrityCheck
from app.operations.cluster.ledger import LEDGER_ID, service_roles
from app.platform.settings import MigrationSettings
from bolso.cluster.admin import SAMPLE_SECONDS, find_wallet_id, survey_shards
from schema import rights
from schema.roles import restrict_functions_on_workers
from sharding.cluster import auditing, membership, plans
from sharding.cluster.changes import StepRunner
from sharding.cluster.coordinator import ClusterError, Coordinator, parse_node
from sharding.cluster.doctor import examine_node
from sharding.cluster.findings import Finding
from sharding.shard_map import Node

# Three tables are left out, because the worker writes to them all day with the owner's rights.
_AUDITED_TABLES = """
    SELECT relname FROM pg_class
    WHERE relkind IN ('r', 'p') AND relnamespace = 'public'::regnamespace
        AND relname NOT IN ('outbox', 'card_copies', 'seal')
"""


@dataclass
class Proposal:
    summary: str
    plan: plans.Plan | None = None
    # Runs after the plan's steps, and returns a sentence about what it did.
    finish: Callable[[], str] | None = None
    findings: list[Finding] = field(default_factory=list)
    # Whether a finding may be ignored, because this change resolves it.
    excuses: Callable[[Finding], bool] = lambda _: False
    # Given the workers, returns the nodes that must answer while `finish` runs.
    needed_nodes: Callable[[list[Node]], list[Node]] = lambda workers: workers


def audit(coordinator: Coordinator) -> Proposal:
    coordinator.require_superuser("`cluster audit`")
    auditing.check_can_audit(coordinator)
    service = service_roles(coordinator)
    watched = {name: "INSERT, UPDATE, DELETE" for (name,) in coordinator.rows(_AUDITED_TABLES)}
    watched["employee_directory"] += ", SELECT"

    def finish() -> str:
        auditing.start_auditing(coordinator, service, watched)
        return "pgaudit records each new session, in each node's own log."

    return Proposal(f"Record what every login does, but {' and '.join(service)}.", None, finish)


def add_node(coordinator: Coordinator, address: str) -> Proposal:
    coordinator.require_superuser("`cluster add-node`")
    node = parse_node(address)
    survey_shards(coordinator, 0)

    def finish() -> str:
        membership.add_node(coordinator, node)
        restrict_functions_on_workers(coordinator.connection)
        return f"{node} takes shards. `bolso cluster rebalance` moves some to it."

    members = {member.node: member for member in coordinator.registered_nodes()}
    if node not in members:
        membership.check_can_join(coordinator, node, LEDGER_ID)
        findings, summary = examine_node(coordinator, node), f"Add {node} as a worker."
    elif members[node].is_coordinator:
        findings, summary = [], f"{node} is the coordinator. Let it take shards, as a worker does."
    else:
        findings, summary = [], f"{node} is a worker already. Let it take shards."
    # A node that joined only halfway has these faults, and adding it again fixes them.
    fixed = {(str(node), "metadata_sync"), (str(node), "authentication")}
    return Proposal(
        f"{summary} No shard moves.",
        finish=finish,
        findings=findings,
        excuses=lambda finding: (finding.node, finding.check) in fixed,
        needed_nodes=lambda workers: list({*workers, node}),
    )


def rebalance(coordinator: Coordinator, by: plans.BalanceBy, seconds: float) -> Proposal:
    if by == "load":
        coordinator.require_superuser("`--by load`, which adds a strategy to Citus")
    survey = survey_shards(coordinator, seconds if by == "load" else SAMPLE_SECONDS)
    return Proposal(f"Rebalance by {by}.", plans.plan_rebalance(coordinator, survey, by))


def drain(coordinator: Coordinator, address: str) -> Proposal:
    node = parse_node(address)

    # This comes last, so that a node still takes shards after an abandoned drain.
    def finish() -> str:
        membership.set_takes_shards(coordinator, node, False)
        return f"{node} has no shards, and takes none."

    survey = survey_shards(coordinator)
    plan = plans.plan_drain(survey, coordinator.registered_node(node).node)
    rights.require(coordinator.connection, rights.MARK_NODES)
    return Proposal(f"Drain {node}.", plan, finish)


def remove_node(coordinator: Coordinator, address: str) -> Proposal:
    coordinator.require_superuser("`cluster remove-node`")
    node = parse_node(address)
    survey_shards(coordinator, 0)
    membership.check_removable(coordinator, node)

    def finish() -> str:
        membership.remove_node(coordinator, node)
        return f"{node} has left the cluster, and may be shut down."

    return Proposal(
        f"Remove {node}, which has no shards.",
        finish=finish,
        excuses=lambda finding: finding.node == str(node),
        needed_nodes=lambda workers: [worker for worker in workers if worker != node],
    )


def split(coordinator: Coordinator, shard_id: int, to: str | None) -> Proposal:
    survey = survey_shards(coordinator)
    for shard in survey.shards:
        if shard.shard_id == shard_id:
            plan = plans.plan_split(survey, shard, _target(coordinator, to))
            return Proposal(f"Split shard {shard_id}.", plan)
    runner = StepRunner(coordinator, LedgerIntegrityCheck())
    if hashes := runner.hashes_of_split(shard_id):
        target, pending = _target(coordinator, to), runner.pending_parts()
        plan = plans.plan_rest_of_split(survey, *hashes, target, pending)
        return Proposal(f"Shard {shard_id} has been split already.", plan)
    raise ClusterError(f"There is no shard {shard_id}. `bolso cluster status --shards` lists them.")


def isolate(coordinator: Coordinator, wallet: str, to: str | None) -> Proposal:
    survey = survey_shards(coordinator)
    key, target = find_wallet_id(coordinator, survey, wallet), _target(coordinator, to)
    pending = StepRunner(coordinator, LedgerIntegrityCheck()).pending_parts()
    return Proposal(f"Isolate {wallet}.", plans.plan_isolation(survey, key, target, pending))


def distribute(coordinator: Coordinator, address: str | None) -> Proposal:
    # Alembic takes long to import, and no other command here needs it.
    from schema.migrate import migrate

    coordinator.require_superuser("`cluster distribute`")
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


def _target(coordinator: Coordinator, address: str | None) -> str | None:
    if address and not coordinator.registered_node(parse_node(address)).takes_shards:
        raise ClusterError(f"{address} takes no shards. `bolso cluster add-node` changes that.")
    return address and str(parse_node(address))
