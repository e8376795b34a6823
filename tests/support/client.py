"""A client that takes turns among the API processes, with shortcuts for setting a scene."""

import asyncio
import itertools
import re
import secrets
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import quote

import httpx

from app.ledger.services import open_services
from app.local.company import made_up_cpf
from app.platform.settings import DatabaseSettings
from tests.support.card_messages import with_usual_fields
from tests.support.deployment import eventually

_employees = itertools.count(1)


def new_id():
    return f"t-{secrets.token_hex(8)}"


def expect(response, status):
    assert response.status_code == status, response.text
    return response.json()


def at_once(calls):
    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(lambda call: call(), calls))


@dataclass
class Holder:
    employer: str
    wallet: str
    card: str
    cpf: str

    @property
    def uuid(self):
        return self.wallet.removeprefix("wal_")


class Client:
    def __init__(self, deployment, urls=None):
        self.deployment = deployment
        self.database = deployment.database
        self.admin = deployment.token("admin")
        self.http = httpx.Client(timeout=60, trust_env=False, limits=httpx.Limits())
        self._urls = itertools.cycle(urls or deployment.api_urls)

    def request(self, method, path, *, token=None, headers=None, **options):
        headers = {"Authorization": f"Bearer {token or self.admin}", **(headers or {})}
        return self.http.request(method, next(self._urls) + path, headers=headers, **options)

    def get(self, path, token=None, **query):
        return self.request("GET", path, token=token, params=query)

    def post(self, path, token=None, **body):
        return self.request("POST", path, token=token, json=body)

    def with_services(self, work, **settings):
        """Runs `work(services)` in the test's own process, as for one round of a worker's job."""

        async def run():
            usual = {"database_url": self.database.service_url, "timeout_seconds": 30}
            async with open_services(DatabaseSettings(**usual | settings)) as services:
                return await work(services)

        return asyncio.run(run())

    def set_card(self, card, status, token=None):
        return self.request("PATCH", f"/v1/cards/{card}", token=token, json={"status": status})

    def set_program(self, **changes):
        return self.request("PUT", "/v1/program", json=self.get("/v1/program").json() | changes)

    def employer(self, prefunded=0):
        body = {"external_id": new_id(), "name": "Exemplo Ltda", "cnpj": "11.222.333/0001-81"}
        employer = expect(self.post("/v1/employers", **body), 201)["id"]
        if prefunded:
            self.deposit(employer, prefunded)
        return employer

    def deposit(self, employer, amount):
        path = f"/v1/employers/{employer}/deposits"
        return expect(self.post(path, external_id=new_id(), amount=amount), 201)

    def holder(self, employer=None, **pockets):
        """A wallet with a card, and with these centavos in its pockets."""
        employer, cpf, card = employer or self.employer(), made_up_cpf(next(_employees)), new_id()
        body = {"external_id": new_id(), "employer_id": employer, "name": "Titular", "cpf": cpf}
        wallet = expect(self.post("/v1/wallets", **body), 201)["id"]
        expect(self.post(f"/v1/wallets/{wallet}/cards", card_token=card), 201)
        holder = Holder(employer, wallet, card, cpf)
        if pockets:
            self.fund(holder, **pockets)
        return holder

    def order(self, employer, items, external_id=None, token=None):
        path = f"/v1/employers/{employer}/funding-orders"
        return self.post(path, token, external_id=external_id or new_id(), items=items)

    def completed(self, employer, order):
        path = f"/v1/employers/{employer}/funding-orders/{order}"
        eventually(lambda: expect(self.get(path), 200)["status"] == "completed")
        return self.get(path).json()

    def fund(self, holder, **pockets):
        self.deposit(holder.employer, sum(pockets.values()))
        items = [{"wallet_id": holder.wallet, "pocket": p, "amount": a} for p, a in pockets.items()]
        self.completed(holder.employer, expect(self.order(holder.employer, items), 202)["id"])

    def buy(self, card, amount, mcc="5812", token=None, **more):
        body = {"external_id": new_id(), "card_token": card, "amount": amount, "mcc": mcc}
        return self.post("/v1/authorizations", token, **{**body, "merchant_id": "shop", **more})

    def further_card(self, holder, number):
        card = f"{holder.card}-{number}"
        expect(self.post(f"/v1/wallets/{holder.wallet}/cards", card_token=card), 201)
        return card

    def send(self, endpoint, card, processor=None, **fields):
        """A card message, from that processor or else from an admin."""
        token = processor and self.deployment.token("processor", processor)
        return self.post(f"/v1/{endpoint}", token, **with_usual_fields(endpoint, card, fields))

    def adjust(self, wallet, debit, credit, amount, **more):
        legs = legs_between(debit, credit, amount)
        body = {"external_id": new_id(), "reason": "test", "legs": legs, **more}
        return self.post(f"/v1/wallets/{wallet}/adjustments", **body)

    def upload(self, employer, content, to="funding-orders", **query):
        path = f"/v1/employers/{employer}/{to}/file"
        return self.request("POST", path, content=content, params=query)

    def settle(self, until):
        accepted = self.post("/v1/settlements", external_id=new_id(), until=str(until))
        path = f"/v1/settlements/{expect(accepted, 202)['id']}"
        eventually(lambda: expect(self.get(path), 200)["status"] == "completed")
        return self.get(path).json()

    def payable(self, merchant):
        return expect(self.get(f"/v1/merchants/{quote(merchant, safe='')}/balance"), 200)["payable"]

    def give(self, holder, **pockets):
        """Quicker than an order, since it waits for no worker."""
        for pocket, amount in pockets.items():
            if amount:
                expect(
                    self.adjust(holder.wallet, "bank", f"pocket:{pocket}:available", amount), 201
                )
        return holder

    def books(self, wallet):
        events = every_row(self, f"/v1/wallets/{wallet}/events")
        return books_of(
            (leg["account"], leg["amount"] if leg["side"] == "debit" else -leg["amount"])
            for event in events
            for leg in event["legs"]
        )

    def balances(self, holder, part="available"):
        """Only those that are not zero."""
        pockets = expect(self.get(f"/v1/wallets/{holder.wallet}/balances"), 200)["pockets"]
        return {name: pocket[part] for name, pocket in pockets.items() if pocket[part]}


def legs_between(debit, credit, amount):
    sides = (("debit", debit), ("credit", credit))
    return [{"account": account, "side": side, "amount": amount} for side, account in sides]


def books_of(legs):
    """Each account's credits less debits. A debt is positive, and `bank` is left out.

    Names are short: `meal`, `meal:held`, `shop`.
    """
    totals = Counter()
    for account, debit in legs:
        name = re.sub("^(pocket|merchant):|:(available|payable)$", "", account)
        totals[name] += debit if name.endswith(":owed") else -debit
    outside = ("bank", "in_transit")
    return {name: n for name, n in totals.items() if n and not name.startswith(outside)}


def faulty_fields(response):
    """The fields that a 400 names."""
    return [fault["field"] for fault in expect(response, 400)["errors"]]


def every_row(api, path, token=None, **query):
    """Follows a list's cursors to its end."""
    while True:
        page = expect(api.get(path, token, **query), 200)
        yield from page["data"]
        if page["next_cursor"] is None:
            return
        query["cursor"] = page["next_cursor"]
