import asyncio
from datetime import UTC, timedelta
from uuid import UUID

import msgspec
import pytest
from psycopg.types.json import Json

from app.ledger.batch import Batch, Loaded
from app.ledger.commands import DONE, WORKER, Command, Decision, Origin, Request, fingerprint
from app.ledger.events import Fact
from app.ledger.program import Program, ProgramVersion
from app.ledger.services import open_services
from app.ledger.wallet import Kind
from app.platform.answers import Answer
from app.platform.settings import DatabaseSettings
from schema import NAMESPACE
from tests.schema.statements import rolled_back


@pytest.mark.both_engines
@pytest.mark.parametrize("seconds", [-60, 60])
def test_an_event_stamped_far_from_the_clock_is_not_stored(ledger, monkeypatch, seconds):
    wallet_id = UUID(ledger.holders[1].uuid)
    stamps = []
    start_batch = Batch.__init__

    def with_a_wrong_clock_once(batch, loaded, *arguments):
        if not stamps:
            loaded.now += timedelta(seconds=seconds)
            for wallet in loaded.wallets:
                wallet.updated_at = loaded.now
        start_batch(batch, loaded, *arguments)

    class Note(Command):
        def decide(self, wallet, program, now, find):
            stamps.append(now)
            return Decision(DONE, Fact(type="verification", reason=str(seconds)))

    async def write():
        settings = DatabaseSettings(database_url=ledger.database.service_url, timeout_seconds=60)
        async with open_services(settings) as services:
            note = Note(wallet_id=wallet_id, kind=Kind.EMPLOYEE, origin=Origin("test", "test"))
            await services.ledger.submit(note)

    monkeypatch.setattr(Batch, "__init__", with_a_wrong_clock_once)
    asyncio.run(write())

    stored = "SELECT created_at FROM ledger_events WHERE wallet_id = %s AND reason = %s"
    assert len(stamps) > 1
    assert ledger.database.rows(stored, [wallet_id, str(seconds)]) == [(stamps[-1],)]


@pytest.mark.parametrize("function", ["find_pending", "find_pending_here"])
@pytest.mark.parametrize(
    ("retry_at", "is_due"),
    [
        ("now() - interval '1 s'", True),
        ("now() + interval '1 minute'", False),
        ("now() + interval '1 hour'", True),
        ("'infinity'", False),
    ],
)
def test_a_retry_that_a_fast_clock_put_off_is_due(postgres_ledger, function, retry_at, is_due):
    wallet = postgres_ledger.holders[0].uuid
    bounds = Json({"sink": 7, "low": wallet, "high": wallet, "most": 1})
    with rolled_back(postgres_ledger.database.admin_url) as connection:
        connection.execute(f"INSERT INTO outbox VALUES (%s, 1, now(), 7, 1, {retry_at})", [wallet])
        [(runs,)] = connection.execute(f"SELECT {NAMESPACE}.{function}(%s, %s)", [wallet, bounds])
    assert bool(runs) == is_due


def test_only_releases_known_not_to_leak_count_as_safe(postgres_ledger):
    safe = [None, "13.0.0", "13.0.5", "13.1.1", "13.2.0"]
    leaking = ["12.1.12", "13.2.1", "13.2.2", "14.0.0", "14.0.1"]
    untried = ["13.0.6", "13.1.10", "13.2.10", "15.0.0", "13.2.0devel"]
    verdicts = postgres_ledger.database.rows(
        "SELECT version FROM unnest(%s::text[]) version WHERE NOT plans_may_leak(version)",
        [safe + leaking + untried],
    )
    assert [version for (version,) in verdicts] == safe


@pytest.mark.parametrize(
    ("version", "cache_plans", "mode"),
    [("13.2.0", "", "auto"), ("13.2.2", "", "force_custom_plan"), ("13.2.2", "on", "auto")],
)
def test_a_leaking_release_caches_no_plans_unless_told_to(
    postgres_ledger, version, cache_plans, mode
):
    # Without the extension, citus.version is a setting like any other.
    with rolled_back(postgres_ledger.database.service_url) as connection:
        connection.execute(f"SET citus.version = '{version}'")
        connection.execute(f"SET bolso.cache_plans = '{cache_plans}'")
        connection.execute(f"SELECT {NAMESPACE}.lock_wallet(gen_random_uuid())")
        assert connection.execute("SHOW plan_cache_mode").fetchone() == (mode,)


@pytest.mark.both_engines
def test_a_commit_stores_nothing_for_a_wallet_whose_version_has_changed(ledger):
    stale, fresh = (UUID(holder.uuid) for holder in ledger.holders[:2])
    commit = f"SELECT {NAMESPACE}.commit_wallets(%s, %s, %s, %s, %s, %s)"
    stored = """
        SELECT version, (SELECT count(*) FROM ledger_events WHERE wallet_id = %(id)s),
            (SELECT count(*) FROM requests WHERE wallet_id = %(id)s),
            (SELECT count(*) FROM outbox WHERE wallet_id = %(id)s AND sequence > %(version)s)
        FROM wallets WHERE wallet_id = %(id)s
    """

    class Note(Command):
        def decide(self, wallet, program, now, find):
            return Decision(Answer(201, "{}"), Fact(type="verification"))

    with rolled_back(ledger.database.admin_url) as connection:
        load = f"SELECT {NAMESPACE}.load_wallets(%s, %s, '[]', '0')::text"
        [(loaded,)] = connection.execute(load, [stale, Json([str(stale), str(fresh)])])
        loaded = msgspec.json.decode(loaded, type=Loaded)
        versions = {wallet.wallet_id: wallet.version for wallet in loaded.wallets}
        batch = Batch(loaded, Program(ProgramVersion.model_validate(loaded.program), UTC))
        for wallet_id in versions:
            request = Request("test", "once", fingerprint({}))
            batch.decide(Note(wallet_id=wallet_id, kind=None, origin=WORKER, request=request))

        def state(wallet_id):
            which = {"id": wallet_id, "version": versions[wallet_id]}
            return connection.execute(stored, which).fetchone()

        before = {wallet_id: state(wallet_id) for wallet_id in versions}
        rows = batch.rows
        next(wallet for wallet in rows[0] if wallet.wallet_id == stale).stored_version += 1
        arguments = [Json(argument, msgspec.json.encode) for argument in rows]
        assert connection.execute(commit, [stale, *arguments]).fetchone() == ([str(stale)],)
        assert state(stale) == before[stale]
        assert state(fresh) == tuple(count + 1 for count in before[fresh])
