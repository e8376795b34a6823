from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg

from tests.support.client import Client, expect
from tests.support.deployment import HTTP, eventually


def test_a_stop_answers_what_was_accepted_and_accepts_no_more(deploy, postgres_servers):
    deployment = deploy(postgres_servers)
    server, database = deployment.start_api(), deployment.database
    api = Client(deployment, [server.url])
    holder = api.give(api.holder(), meal=100)
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"

    def refuses():
        try:
            HTTP.get(f"{server.url}/healthz")
        except httpx.TransportError:
            return True

    with ThreadPoolExecutor() as threads:
        with psycopg.connect(database.admin_url) as connection:
            connection.execute("SELECT FROM wallets FOR UPDATE")
            accepted = threads.submit(api.buy, holder.card, 40)
            eventually(lambda: database.value(waiting))
            server.terminate()
            eventually(refuses)
            assert not accepted.done()
        expect(accepted.result(), 201)
    server.wait(60)
    assert database.value("SELECT sum(amount) FROM ledger_events WHERE type = 'purchase'") == 40
