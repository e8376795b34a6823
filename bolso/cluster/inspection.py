"""The commands that only read: `status`, `locate` and `doctor`."""

import os

import msgspec

from app.operations.cluster.doctor import diagnose
from app.operations.cluster.hot_wallets import HotWallet, hottest_wallets
from app.operations.cluster.ledger import EVENTS, service_roles
from bolso.cluster.admin import connect_as_admin, find_wallet_id, survey_shards
from sharding.cluster import auditing, plans
from sharding.cluster.findings import Finding
from sharding.cluster.survey import Survey, survey_over
from sharding.cluster.tls import check_tls


class Status(Survey):
    hottest_wallets: list[HotWallet]


class WalletLocation(msgspec.Struct):
    wallet: str
    shard_id: int
    node: str


def status(seconds: float) -> Status:
    with connect_as_admin() as coordinator:
        survey = survey_over(coordinator, EVENTS, seconds)
        all_nodes_up = not any(node.error for node in survey.nodes)
        hottest = hottest_wallets(coordinator, seconds) if all_nodes_up else []
    return Status(**msgspec.structs.asdict(survey), hottest_wallets=hottest)


def locate(wallet: str) -> WalletLocation:
    with connect_as_admin() as coordinator:
        survey = survey_shards(coordinator, 0)
        shard = plans.shard_of(survey, find_wallet_id(coordinator, survey, wallet))
    return WalletLocation(wallet, shard.shard_id, shard.node)


def doctor() -> list[Finding]:
    with connect_as_admin() as coordinator:
        names = ("BOLSO_ADMIN_DATABASE_URL", "BOLSO_DATABASE_URL")
        return [
            *diagnose(coordinator),
            *check_tls(coordinator, {name: url for name in names if (url := os.getenv(name))}),
            *auditing.check_auditing(coordinator, service_roles(coordinator)),
        ]
