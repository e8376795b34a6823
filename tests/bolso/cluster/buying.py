"""Purchases that go on while a test looks at the cluster or changes it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from tests.support.client import expect, new_id
from tests.support.deployment import eventually
from tests.support.traffic import patiently


@contextmanager
def buying(api, cards, may_wait=False):
    """Each approval must be in the ledger once. Only with `may_wait` is a 503 retried."""
    stop, prefix, approved = Event(), new_id(), []

    def buy(card):
        while not stop.wait(0.05):
            name = f"{prefix}-{new_id()}"
            if may_wait:
                expect(patiently(api.buy, card, 1, external_id=name), 201)
            else:
                expect(api.buy(card, 1, external_id=name), 201)
            approved.append(name)

    with ThreadPoolExecutor(len(cards)) as threads:
        buyers = [threads.submit(buy, card) for card in cards]
        try:
            eventually(lambda: approved or any(buyer.done() for buyer in buyers))
            yield
        finally:
            stop.set()
    for buyer in buyers:
        buyer.result()
    query = "SELECT external_id FROM ledger_events WHERE external_id ^@ %s"
    assert sorted(name for (name,) in api.database.rows(query, [prefix])) == sorted(approved)
