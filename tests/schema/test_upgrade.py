"""Ledgers that the released code made, and what that code can do once they are migrated."""

from contextlib import contextmanager
from uuid import UUID

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from psycopg.types.json import Json

from app.platform.ids import EMPLOYER
from schema import NAMESPACE
from sharding.local.cluster import LocalCluster
from sharding.local.ports import free_port
from tests.conftest import NO_CITUS
from tests.schema.statements import partitions, service_urls
from tests.support.client import Client, every_row, expect, new_id
from tests.support.clusters import Database, machine_has_citus, rows
from tests.support.deployment import Deployment, eventually
from tests.support.pooler import PGBOUNCER, start_pooler
from tests.support.releases import COMMITS, Upgrade, as_released, code_of, serve
from tests.support.traffic import Traffic, holders_on_each_node

pytestmark = pytest.mark.drill

_TABLES = """
    SELECT attrelid::regclass::text, string_agg(quote_ident(attname), ', ')
    FROM pg_attribute JOIN pg_class ON oid = attrelid
    WHERE relkind IN ('r', 'p') AND relnamespace = 'public'::regnamespace AND attnum > 0
        AND NOT attisdropped AND relname <> 'alembic_version' AND relpersistence = 'p'
    GROUP BY 1
"""


def contents(database, tables):
    return {t: sorted(database.rows(f"SELECT ({columns})::text FROM {t}")) for t, columns in tables}


def card_messages():
    """They cost 9 centavos."""
    tab, lunch = new_id(), new_id()
    for endpoint, status, fields in [
        ("authorizations", 201, {"external_id": tab, "amount": 10, "capture": False}),
        ("captures", 201, {"original_external_id": tab, "amount": 8}),
        ("authorizations", 201, {"external_id": lunch, "amount": 5}),
        ("reversals", 201, {"original_external_id": lunch, "amount": 1}),
        ("refunds", 201, {"original_external_id": tab, "amount": 3}),
        ("authorizations", 422, {"amount": 1, "mcc": "7995"}),
        ("authorizations", 201, {"external_id": "open", "amount": 100, "capture": False}),
    ]:
        yield endpoint, status, {"external_id": new_id(), **fields}


@pytest.mark.both_engines
@pytest.mark.parametrize("release", COMMITS)
def test_a_released_ledger_opens_whole(upgrade):
    api, database = upgrade.serve_old(), upgrade.database
    holder, messages = api.holder(meal=1_000, food=500), list(card_messages())

    def served(api):
        answers = [
            expect(api.send(endpoint, holder.card, **fields), status)
            for endpoint, status, fields in messages
        ]
        lists = (f"/v1/wallets/{holder.wallet}/{part}" for part in ("events", "statement"))
        return answers, [list(every_row(api, path)) for path in lists], api.balances(holder)

    (answers, lists, balances), tables = served(api), database.rows(_TABLES)
    upgrade.old.stop()
    before = contents(database, tables)
    upgrade.migrate()
    assert contents(database, tables) == before

    api = serve(upgrade.new)
    new_answers, new_lists, new_balances = served(api)
    assert (new_answers, new_balances) == (answers, balances)
    assert list(map(as_released, new_lists, lists)) == lists
    [employer] = every_row(api, "/v1/employers", q="11.222.333/0001-81")
    assert (employer["id"], employer["name"]) == (holder.employer, "Exemplo Ltda")
    assert EMPLOYER.format(EMPLOYER.derive(employer["external_id"])) == holder.employer
    expect(api.send("captures", holder.card, amount=60, original_external_id="open"), 201)
    assert api.balances(holder) == {"meal": 1_000 - 9 - 60, "food": 500}
    upgrade.verify()


@pytest.mark.both_engines
def test_the_upgrade_copies_each_card_that_has_no_copy(upgrade):
    api, database = Client(upgrade.old, [upgrade.old.start_api().url]), upgrade.database
    holder, stray = api.holder(), new_id()
    expect(api.buy(stray, 1), 422)
    expect(api.post(f"/v1/wallets/{holder.wallet}/cards", card_token=stray), 201)
    upgrade.old.stop()
    [(card,)] = database.rows("SELECT card_ref FROM card_directory WHERE NOT stray")
    database.rows(
        "INSERT INTO card_directory"
        " SELECT gen_random_uuid(), gen_random_uuid(), false FROM generate_series(1, 2000)"
    )
    upgrade.migrate()

    cards = database.rows("SELECT card_ref, wallet_id FROM card_directory WHERE NOT stray")
    assert len(cards) == 2001
    assert sorted(database.rows("TABLE card_copies")) == sorted(cards)
    # The wallet's node finds the card among its own shards.
    find = f"SELECT {NAMESPACE}.find_card_copies(%s, %s)"
    [([copy],)] = rows(database.service_url, find, [holder.uuid, Json([str(card)])])
    assert UUID(copy["wallet_id"]) == UUID(holder.uuid)


def assert_shut_out(upgrade):
    old, new, database = upgrade.old, upgrade.new, upgrade.database
    worker = old.start("worker")
    api = Client(old, [old.start_api().url])
    holders, program = holders_on_each_node(api, meal=100), api.get("/v1/program").json()
    employer, settled = holders[0].employer, database.value("SELECT now() - interval '6 s'")
    api.settle(settled)
    upgrade.migrate()
    assert database.value("SELECT sealed_before FROM seal") == settled

    # This gives the old worker a page to credit, a settlement to pay, and an outbox to empty.
    ours = Client(new, [new.start_api().url])
    ours.deposit(employer, 5)
    item = {"wallet_id": holders[0].wallet, "pocket": "meal", "amount": 5}
    before_work = len(worker.log.read_text())
    expect(ours.order(employer, [item]), 202)
    expect(ours.post("/v1/settlements", external_id="next", until=str(settled)), 202)
    before = contents(database, tables := database.rows(_TABLES))

    person = {"employer_id": employer, "name": "Titular", "cpf": "529.982.247-25"}
    answers = [
        *(api.buy(holder.card, 1) for holder in holders),
        api.send("captures", new_id(), amount=1),
        api.post("/v1/wallets", external_id=new_id(), **person),
        api.request("PUT", "/v1/program", json=program | {"limits": {"day_count": 1}}),
    ]
    assert {answer.status_code for answer in answers} == {500}
    for command in (["worker"], ["close-day"], ["rebuild"], ["serve", f"--port={free_port()}"]):
        process = old.start(*command)
        assert process.wait(120) == 1
        assert "permission denied for table alembic_version" in process.log.read_text()
    jobs = ("credit_due_pages", "settle_due", "discard_unwanted")
    eventually(lambda: all(job in worker.log.read_text()[before_work:] for job in jobs))
    assert contents(database, tables) == before


def test_an_older_process_can_write_nothing(upgrade):
    assert_shut_out(upgrade)


@contextmanager
def upgrade_on(cluster, folder):
    with cluster.running():
        database = Database([s.url("bolso") for s in cluster.servers], cluster.service_url)
        upgrade = Upgrade(database, code_of("0.2.0", folder.parent), folder)
        try:
            yield upgrade
        finally:
            upgrade.stop()


@pytest.mark.skipif(not PGBOUNCER, reason="PgBouncer is not installed")
def test_nor_through_a_pooler_whose_backends_it_shares_with_this_release(tmp_path):
    cluster = LocalCluster(tmp_path / "cluster", workers=0)
    with upgrade_on(cluster, tmp_path) as upgrade:
        port = start_pooler(cluster.servers[0], cluster.children)
        for environment in (upgrade.old.environment, upgrade.new.environment):
            for name in ("BOLSO_DATABASE_URL", "BOLSO_ADMIN_DATABASE_URL"):
                environment[name] = make_conninfo(environment[name], port=port)
        assert_shut_out(upgrade)


@pytest.mark.parametrize("release", ["0.2.0"])
def test_an_upgrade_ends_only_after_the_older_releases_last_transaction(upgrade):
    with psycopg.connect(service_urls(upgrade.database)[-1]) as straggler:
        straggler.execute("SELECT 1")
        migration = upgrade.new.start("migrate")
        eventually(lambda: "last transactions" in migration.log.read_text())
        assert migration.poll() is None
    assert migration.wait(60) == 0


@pytest.mark.both_engines
def test_a_released_backup_is_restored_and_opens(engine, tmp_path):
    if engine == "citus" and not machine_has_citus():
        pytest.skip(NO_CITUS)
    original = LocalCluster(tmp_path / "original", workers=2 * (engine == "citus"))
    backup, restored = str(tmp_path / "backup"), tmp_path / "restored"
    with upgrade_on(original, tmp_path) as upgrade:
        api = upgrade.serve_old()
        holder = api.holder(meal=100)
        first = expect(api.buy(holder.card, 10, external_id="first"), 201)
        done = upgrade.old.run("cluster", "backup", backup, "--yes")
        assert done.returncode == 0, done.stderr
        upgrade.old.stop()
        done = upgrade.new.run("cluster", "restore", backup, str(restored), "--yes")
        assert done.returncode == 0, done.stderr
    copy = LocalCluster(restored, may_grow=True)
    with copy.running():
        database = Database([s.url("bolso") for s in copy.servers], copy.service_url)
        deployment = Deployment(database, tmp_path)
        try:
            api = serve(deployment)
            assert expect(api.buy(holder.card, 10, external_id="first"), 201) == first
            expect(api.buy(holder.card, 20), 201)
            assert api.balances(holder) == {"meal": 70}
            assert deployment.run("verify", "--deep", "--jobs=1").returncode == 0
        finally:
            deployment.stop()


def test_a_migration_that_meets_a_lock_lets_purchases_go_on_and_tries_again(deploy, servers):
    deployment = deploy(servers)
    api, database = serve(deployment), deployment.database
    holders = holders_on_each_node(api, meal=10**6)
    deployment.processes[0].kill()
    # Making a partition takes the same lock as a migration that alters the table.
    database.rows(f"DROP TABLE {(last := partitions(database)[-1][0])}")
    with Traffic(api, holders).flowing() as traffic:
        # On Citus the lock is on a worker, so the migration must pass its timeout on.
        with psycopg.connect(database.node_urls[-1]) as vacuum:
            vacuum.execute("SET citus.enable_ddl_propagation = off")
            vacuum.execute("LOCK ledger_events IN SHARE UPDATE EXCLUSIVE MODE")
            migration = deployment.start("migrate")
            for tries in (1, 2):
                eventually(lambda n=tries: migration.log.read_text().count("trying again") >= n)
                traffic.await_more()
            assert migration.poll() is None
        assert migration.wait(180) == 0, migration.log.read_text()
    assert partitions(database)[-1][0] == last
