"""Writes a population's past into an empty ledger, a shard at a time. It resumes if cut short."""

import gc
import multiprocessing
import os
import random
from collections import defaultdict
from datetime import UTC, datetime
from itertools import accumulate
from typing import NamedTuple

import psycopg
import uvloop
from psycopg.conninfo import make_conninfo

from app.books.history import Programs
from app.books.verify.service import OnProgress
from app.ledger.calendar import next_month
from app.ledger.wallet import Kind, Wallet
from loadtests.benchmarks.breadth.population import (
    EVENTS_TO_ENROL,
    LONG_HISTORY_SHARE,
    Cohort,
    Population,
)
from loadtests.benchmarks.breadth.rows import Rows
from sharding.connections import connect
from sharding.hashing import uuid_hash
from sharding.shard_map import Shard, ShardMap

AT_ONCE = 5_000
MAX_PROCESSES = 8
# The busiest fifth of the wallets make about half of the purchases.
ACTIVITY_SHAPE = 2
# A plain server is written in as many parts as Citus has shards, which bounds the memory.
PART_BITS = 5


class Part(NamedTuple):
    """Some wallets of one shard, which are stored in one transaction."""

    population: Population
    url: str
    shard: Shard
    # An employee's number, or 0 for the employer's side of the cohort.
    members: list[tuple[Cohort, int]]


def write_history(admin_url: str, population: Population, on_progress: OnProgress) -> None:
    with connect(admin_url) as admin:
        month = population.first_day
        while month <= population.last_day:
            admin.execute("SELECT make_partition(%s::timestamp)", [month])
            month = next_month(month)
    parts = _parts(admin_url, population)
    processes = min(os.cpu_count() or 1, MAX_PROCESSES, population.size.events // 100_000 + 1)
    with multiprocessing.get_context("spawn").Pool(processes) as pool:
        for done, _ in enumerate(pool.imap_unordered(_write_part, parts), 1):
            on_progress("Writing events", done, len(parts))
    with connect(admin_url) as admin, admin.transaction():
        if not admin.execute("SELECT 1 FROM card_directory LIMIT 1").rowcount:
            rows = Rows(Programs(admin)[1])
            for number in range(1, population.size.wallets + 1):
                rows.list_employee(population.cohort_of(number), number)
                if not number % (10 * AT_ONCE):
                    rows.copy(admin)
                    on_progress("Writing directories", number, population.size.wallets)
            rows.copy(admin)


def _parts(url: str, population: Population) -> list[Part]:
    async def read_map() -> ShardMap:
        async with await psycopg.AsyncConnection.connect(url) as connection:
            return await ShardMap.read(connection, "wallets")

    shard_map = uvloop.run(read_map())
    parts: defaultdict[tuple[Shard, int], list[tuple[Cohort, int]]] = defaultdict(list)
    for cohort in population.cohorts:
        for number in (0, *cohort.numbers):
            key = cohort.wallet_id(number) if number else cohort.employer_id
            parts[shard_map.locate(key), uuid_hash(key) >> 32 - PART_BITS].append((cohort, number))
    return [Part(population, url, shard, members) for (shard, _), members in parts.items()]


def _write_part(part: Part) -> None:
    # Nothing here makes a cycle, and the collector would walk all wallets again and again.
    gc.disable()
    population, node = part.population, part.shard.node
    wallets: dict[object, Wallet] = {}
    for cohort, number in part.members:
        wallets[number or cohort.employer] = Wallet(
            wallet_id=cohort.wallet_id(number) if number else cohort.employer_id,
            kind=Kind.EMPLOYEE if number else Kind.EMPLOYER,
            employer_id=cohort.employer_id,
            updated_at=cohort.at,
        )
    key = next(iter(wallets.values())).wallet_id
    shard_of = key if node else None
    url = make_conninfo(part.url, host=node.host, port=node.port) if node else part.url
    with connect(url) as connection, connection.transaction():
        if connection.execute("SELECT 1 FROM wallets WHERE wallet_id = %s", [key]).rowcount:
            return
        rows, timeline = Rows(Programs(connection)[1]), _timeline(part)
        size = population.size
        merchants = random.choices(
            range(1, size.merchants + 1), cum_weights=size.merchant_weights(), k=len(timeline)
        )
        for done, ((at, member), merchant) in enumerate(zip(timeline, merchants, strict=True), 1):
            cohort, number = part.members[member]
            if not number:
                rows.order(wallets[cohort.employer], cohort)
            elif (wallet := wallets[number]).version:
                rows.purchase(wallet, number, at, f"merchant-{merchant}")
            else:
                rows.enrol(wallet, cohort, number)
            if not done % AT_ONCE:
                rows.copy(connection, shard_of)
        now = datetime.now(UTC)
        for wallet in wallets.values():
            rows.finish(wallet, population.calendar, now)
        rows.copy(connection, shard_of)


def _timeline(part: Part) -> list[tuple[datetime, int]]:
    """When something happens, and to which member. In order, as the index on time expects."""
    size, end = part.population.size, part.population.end
    employees = [member for member, (_, number) in enumerate(part.members) if number]
    long_history = round(size.events * LONG_HISTORY_SHARE)
    each = max(0, (size.events - long_history) / size.wallets - EVENTS_TO_ENROL)
    activity = list(accumulate(random.paretovariate(ACTIVITY_SHAPE) for _ in employees))
    buyers = [member for member in employees if part.members[member][1] == 1] * long_history
    if employees:
        buyers += random.choices(employees, cum_weights=activity, k=round(each * len(employees)))
    starts = [cohort.at for cohort, _ in part.members]
    timeline = [(at, member) for member, at in enumerate(starts)]
    timeline += ((starts[m] + (end - starts[m]) * random.random(), m) for m in buyers)
    return sorted(timeline)
