import signal
from datetime import UTC, datetime

from tests.app.events.consumers import redis_cluster
from tests.support.client import expect
from tests.support.deployment import eventually


def cached(ledger, holder, token=None, **query):
    return expect(ledger.get(f"/v1/wallets/{holder.wallet}/balances/cached", token, **query), 200)


def from_cache(ledger, holder, token=None, **query):
    """A slow machine can make a read give up on Redis."""

    def read():
        answer = cached(ledger, holder, token, **query)
        return answer["source"] == "cache" and answer

    return eventually(read)


def summary(answer):
    return answer["source"], answer["version"], answer["pockets"]["meal"]["available"]


def test_the_relay_keeps_balances_that_only_their_owner_reads(new_ledger, servers, redis_server):
    with redis_server.running():
        ledger = new_ledger(servers, redis_url=redis_server.url)
        holder, other = ledger.spenders(2)
        hold = expect(ledger.buy(holder.card, 300, capture=False), 201)
        ledger.worker(redis_url=redis_server.url)
        ledger.wait_until_empty()

        own, before = (
            ledger.deployment.token("cardholder", wallet_id=holder.wallet),
            datetime.now(UTC),
        )
        answer = from_cache(ledger, holder, own)
        as_of = datetime.fromisoformat(answer.pop("as_of"))
        ages = [(moment - as_of).total_seconds() for moment in (before, datetime.now(UTC))]
        assert ages[0] - 0.001 <= answer.pop("age_seconds") <= ages[1] + 0.001
        stored = ledger.get(f"/v1/transactions/{hold['transaction_id']}").json()["created_at"]
        assert as_of == datetime.fromisoformat(stored)
        exact = ledger.get(f"/v1/wallets/{holder.wallet}/balances").json()
        assert answer == exact | {"source": "cache"}

        expect(ledger.get(f"/v1/wallets/{other.wallet}/balances/cached", own), 404)
        expect(ledger.get(f"/v1/wallets/wal_{holder.employer[4:]}/balances/cached"), 404)


def test_a_version_never_goes_backwards_and_losing_redis_loses_nothing(
    new_ledger, postgres_servers, redis_server
):
    settings = {"redis_url": redis_server.url}
    ledger = new_ledger(postgres_servers, **settings)
    [holder] = ledger.spenders(1)
    assert summary(cached(ledger, holder)) == ("ledger", 3, 1_000_000)

    with redis_server.running() as process:
        assert summary(from_cache(ledger, holder)) == ("cache", 3, 1_000_000)
        [key] = redis_server.client.keys()
        expect(ledger.buy(holder.card, 999_000), 201)
        # The decision comes from the ledger, whatever the cache says.
        assert expect(ledger.buy(holder.card, 5_000), 422)["code"] == "insufficient_funds"
        assert redis_server.client.hget(key, "version") == b"3"
        assert summary(cached(ledger, holder, min_version=4)) == ("ledger", 5, 1_000)
        assert summary(from_cache(ledger, holder, min_version=4)) == ("cache", 5, 1_000)

        # An old event that is delivered late.
        ledger.database.rows("DELETE FROM outbox WHERE sequence > 3")
        ledger.worker(**settings)
        ledger.wait_until_empty()
        assert redis_server.client.hget(key, "version") == b"5"

        process.send_signal(signal.SIGSTOP)
        expect(ledger.buy(holder.card, 1), 201)
        assert summary(cached(ledger, holder)) == ("ledger", 6, 999)

    with redis_server.running():
        ledger.wait_until_empty()
        assert redis_server.client.hget(key, "version") == b"6"
        redis_server.client.flushall()
        ledger.events("replay", **settings)
        assert redis_server.client.hget(key, "version") == b"6"


def test_the_cache_works_on_redis_cluster(new_ledger, postgres_servers, redis_server, tmp_path):
    with redis_cluster(tmp_path) as (first, second):
        ledger = new_ledger(postgres_servers, redis_url=first.url)
        holders = ledger.spenders(20)
        ledger.worker(redis_url=first.url, event_attempts=1)
        ledger.wait_until_empty()
        on_first, on_second = first.client.keys(), second.client.keys()
        assert len(on_first) + len(on_second) == 20
        assert {summary(from_cache(ledger, h)) for h in holders} == {("cache", 3, 1_000_000)}

        # Only the wallets of a server that is lost wait, and the ledger answers for them.
        second.process.kill()
        for holder in holders:
            expect(ledger.buy(holder.card, 1), 201)
        eventually(lambda: all(first.client.hget(key, "version") == b"4" for key in on_first))
        eventually(lambda: ledger.waiting() == len(on_second))
        assert {cached(ledger, holder, min_version=4)["version"] for holder in holders} == {4}
        assert ledger.events("parked", "--json") == []
        logs = "".join(log.read_text() for log in ledger.deployment.folder.glob("process-*.log"))
        assert logs.count("cache_unavailable") == 1
