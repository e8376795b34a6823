"""Gives an empty ledger its past, through the ledger's own commands, decide step and SQL.

The write path takes the time from the database, and `commit_wallets` refuses any other time. So
this module gives `Batch` a time in the past. Then, as the schema's owner, it calls the functions
with which `commit_wallets` stores a batch. Every rule and constraint applies, except that check of
the clock. No day is closed until all events are stored, so none is stamped behind the seal.
"""

import gc
import multiprocessing
import os
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from multiprocessing.pool import AsyncResult
from operator import itemgetter
from typing import Any, cast
from uuid import UUID

import msgspec

from app.books.history import Programs
from app.books.verify import snapshots
from app.books.verify.service import OnProgress
from app.cards.ids import CARD
from app.cards.purchases.rules import Authorize
from app.cards.purchases.schemas import Authorization
from app.cards.registry.directory import card_directory
from app.cards.registry.rules import RegisterCard
from app.employers.accounts.rules import Deposit, OpenEmployer
from app.employers.accounts.schemas import NewDeposit, NewEmployer
from app.employers.employees.directory import Employee, claim_employee
from app.employers.employees.rules import OpenWallet
from app.employers.funding.ids import ORDER
from app.employers.funding.rules import PAGE_ITEMS, Credit, NamedCredit, OrderContents, PlaceOrder
from app.ledger.batch import Batch, Loaded
from app.ledger.calendar import next_month
from app.ledger.commands import Command, Origin, Request, fingerprint
from app.ledger.events import Event
from app.ledger.requests import StoredRequest
from app.ledger.running import run_with_services
from app.ledger.services import Services
from app.ledger.wallet import Wallet
from app.local.company import CNPJ
from app.platform.concurrency import for_each
from loadtests.benchmarks.breadth.population import (
    EVENTS_TO_ENROL,
    FIRST_EMPLOYEE,
    LONG_HISTORY_SHARE,
    Cohort,
    Member,
    Population,
)
from loadtests.harness import seed
from loadtests.harness.errors import BenchmarkError
from sharding.connections import Connection, connect, url_of_node
from sharding.hashing import uuid_hash

ITEMS_PER_CALL = 2_000
CLAIMS_AT_ONCE = 500
MAX_PROCESSES = 8
# With this Pareto shape, the busiest fifth of the wallets make about half of the purchases.
ACTIVITY_SHAPE = 2
# Wallets are grouped by this many bits of their hash. A group fits in memory, and in one shard.
GROUP_BITS = 5
POCKET, CREDIT = "meal", seed.POCKET_CENTAVOS
ORIGIN = Origin(actor=seed.NAME, correlation_id=seed.NAME)

_STORE_EVENTS = """
    SELECT avoid_plan_leak(), store_events(%s, '{}'), store_requests(%s, '[]', '{}'),
        store_attachments(%s, '{}')
"""


def write_history(admin_url: str, population: Population, on_progress: OnProgress) -> None:
    """After an interruption, the next call writes only the groups that are missing."""
    with connect(admin_url) as admin:
        month = population.first_day
        while month <= population.last_day:
            admin.execute("SELECT make_partition(%s::timestamp)", [month])
            month = next_month(month)
    groups: defaultdict[int, list[Member]] = defaultdict(list)
    for member in population.members():
        groups[uuid_hash(member.wallet_id) >> 32 - GROUP_BITS].append(member)

    async def start_writers_and_fill_directories(services: Services) -> None:
        for members in groups.values():
            node = services.router.shard_map.locate(members[0].wallet_id).node
            url = url_of_node(admin_url, node) if node else admin_url
            writers.append(pool.apply_async(_write_group, [url, population, members]))
        for done, members in enumerate(groups.values(), 1):
            employees = [member for member in members if member.number]
            await for_each(employees, partial(_add_to_directories, services), CLAIMS_AT_ONCE)
            on_progress("Writing directories", done, len(groups))

    writers: list[AsyncResult[None]] = []
    processes = min(os.cpu_count() or 1, MAX_PROCESSES, population.size.events // 100_000 + 1)
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        run_with_services(start_writers_and_fill_directories, timeout_seconds=60)
        for done, writer in enumerate(writers, 1):
            writer.get()
            on_progress("Writing events", done, len(groups))


async def _add_to_directories(services: Services, member: Member) -> None:
    """The directories hold no times, so the service's own calls fill them."""
    wallet, key = member.new_wallet(), member.wallet_id
    names = wallet.cpf, wallet.name, wallet.external_id
    await claim_employee(
        services, Employee(wallet.employer_id, key, key, fingerprint(wallet), *names)
    )
    await card_directory(services).claim(CARD.derive(member.card), key)


def _write_group(url: str, population: Population, members: list[Member]) -> None:
    # With the default threshold, the collector would walk all wallets again and again.
    gc.set_threshold(100_000)
    with connect(url) as owner, owner.transaction():
        first = [members[0].wallet_id]
        if not owner.execute("SELECT FROM wallets WHERE wallet_id = %s", first).rowcount:
            _decide_and_store(owner, population, _timeline(population, members))


def _timeline(population: Population, members: list[Member]) -> list[tuple[datetime, Member, int]]:
    """Each item is a time, a member, and the merchant of a purchase or 0 for the enrolment."""
    size, end = population.size, population.end
    long_history = round(size.events * LONG_HISTORY_SHARE)
    buyers = [member for member in members if member.number == FIRST_EMPLOYEE] * long_history
    if employees := [member for member in members if member.number]:
        each = max(0, (size.events - long_history) / size.wallets - EVENTS_TO_ENROL)
        activity = [random.paretovariate(ACTIVITY_SHAPE) for _ in employees]
        buyers += random.choices(employees, activity, k=round(each * len(employees)))
    timeline = [(member.cohort.at, member, 0) for member in members]
    for buyer, merchant in zip(buyers, size.pick_merchants(len(buyers)), strict=True):
        timeline.append(
            (buyer.cohort.at + (end - buyer.cohort.at) * random.random(), buyer, merchant)
        )
    return sorted(timeline, key=itemgetter(0))


def _decide_and_store(
    owner: Connection, population: Population, timeline: list[tuple[datetime, Member, int]]
) -> None:
    """Events are stored as they are decided. Each wallet is stored once, in its last state."""
    program, wallets = Programs(owner)[1], dict[UUID, Wallet]()
    for first in range(0, len(timeline), ITEMS_PER_CALL):
        events, requests = list[Event](), list[StoredRequest]()
        attachments: defaultdict[str, list[object]] = defaultdict(list)
        for at, member, merchant in timeline[first : first + ITEMS_PER_CALL]:
            wallet = wallets.get(member.wallet_id)
            batch = Batch(Loaded(at, [wallet] if wallet else [], [], None), program)
            for command in _commands(member, wallet, merchant):
                if (answer := batch.decide(command)).status >= 400:
                    raise BenchmarkError(f"A command of the past was refused: {answer.body}")
            [wallets[member.wallet_id]] = cast(list[Wallet], batch.rows[0])
            events += batch.events
            requests += batch.new_requests.values()
            for table, rows in batch.attachments.items():
                attachments[table] += rows
        owner.execute(_STORE_EVENTS, [_json(events), _json(requests), _json(attachments)])
    states = [msgspec.structs.replace(wallet, stored_version=0) for wallet in wallets.values()]
    owner.execute("SELECT store_wallets(%s)", [_json(states)])
    now = datetime.now(UTC)
    checkpoints = [snapshots.snapshot_row(state, population.calendar, now) for state in states]
    owner.execute(snapshots.STORE, {"rows": _json(checkpoints)})


def _commands(member: Member, wallet: Wallet | None, merchant: int) -> Iterable[Command]:
    if wallet and merchant:
        return [_purchase(member, wallet, merchant)]
    return _enrol(member) if member.number else _order(member.cohort, opens=wallet is None)


def _order(cohort: Cohort, opens: bool) -> Iterator[Command]:
    """The employer pays in the cohort's money, and orders its credits."""
    about: dict[str, Any] = {"wallet_id": cohort.employer_id, "origin": ORIGIN}
    if opens:
        new = NewEmployer(external_id=cohort.employer, name=cohort.employer, cnpj=CNPJ)
        request = Request("employer", cohort.employer, fingerprint(new))
        yield OpenEmployer(request=request, employer=new, employer_id=cohort.employer_id, **about)
    contents = OrderContents()
    for first in range(0, len(cohort.numbers), PAGE_ITEMS):
        page = (cohort.member(n).wallet_id for n in cohort.numbers[first : first + PAGE_ITEMS])
        contents.add_page([NamedCredit(key, POCKET, CREDIT, "wallet_id", key) for key in page])
    money = NewDeposit(external_id=cohort.order, amount=contents.total)
    request = Request("deposit", cohort.order, fingerprint(money))
    yield Deposit(request=request, money=money, **about)
    request = Request("funding_order", cohort.order, contents.fingerprint)
    yield PlaceOrder(request=request, external_id=cohort.order, contents=contents, **about)


def _enrol(member: Member) -> Iterator[Command]:
    """The credit has the id that the worker gives it, so the worker finds it already posted."""
    cohort, order_id = member.cohort, member.cohort.order_id
    about: dict[str, Any] = {"wallet_id": member.wallet_id, "origin": ORIGIN}
    request = Request("wallet", member.card, fingerprint(member.new_wallet()))
    yield OpenWallet(request=request, employer_id=cohort.employer_id, **about)
    yield RegisterCard(card_ref=CARD.derive(member.card), inactive=False, **about)
    item = f"{ORDER.format(order_id)}:{member.number - cohort.numbers[0]}"
    request = Request("credit", item, fingerprint({POCKET: CREDIT}))
    yield Credit(request=request, order_id=order_id, pocket=POCKET, amount=CREDIT, **about)


def _purchase(member: Member, wallet: Wallet, merchant: int) -> Command:
    message = Authorization(
        external_id=f"past-{member.number}-{wallet.version + 1}",
        card_token=member.card,
        # A long history goes on with tiny amounts, so that it never empties its wallet.
        amount=random.randint(500, 8_700) if wallet.balances[POCKET] > CREDIT // 2 else 1,
        mcc="5812",
        merchant_id=f"merchant-{merchant}",
    )
    return Authorize.of(message, ORIGIN, is_admin=False).for_wallet(member.wallet_id)


def _json(rows: object) -> str:
    return msgspec.json.encode(rows).decode()
