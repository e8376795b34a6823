"""The one way that a wallet changes: route, load, decide, commit."""

import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import psycopg
from psycopg import AsyncConnection

from app.ledger.batch import Batch, Loaded
from app.ledger.commands import WORKER, Command, FindWallet
from app.ledger.functions import SqlFunction
from app.ledger.metrics import LOCK_WAITS, LOST_RACES, batch_begins
from app.ledger.program import Program, ProgramVersion
from app.ledger.requests import NotLoadedError
from app.ledger.standbys import await_standby
from app.platform.answers import Answer
from app.platform.ids import WALLET
from app.platform.problems import RefusedError
from app.platform.telemetry.tracing import spans
from sharding.batching import (
    Batcher,
    BlockedError,
    Grouping,
    Job,
    QueueLimits,
    is_transient,
    spans_shards,
)
from sharding.commits import confirmed
from sharding.pools import Lane
from sharding.router import Router

_await_shard = SqlFunction("await_shard", 0, type(None))
_lock_wallet = SqlFunction("lock_wallet", 0, type(None))
_load_wallets = SqlFunction("load_wallets", 3, Loaded)
# The wallets that lost a race, or None if a request's id was not new and nothing was stored.
_Lost: Any = set[UUID] | None
_commit_wallets: SqlFunction[set[UUID] | None] = SqlFunction("commit_wallets", 5, _Lost)

# A read may use a program that was checked this long ago.
RECENT_SECONDS = 1.0
# A repeat among ids that were assumed new wastes a batch. Repeats come in bursts, so this many
# batches after one look their ids up.
LOOKUP_BATCHES = 10

Write = Job[Command, Answer]
Outcomes = list[tuple[Write, Answer | Exception]]


class WritePath:
    def __init__(self, router: Router, zone: ZoneInfo, limits: QueueLimits) -> None:
        self._zone = zone
        self._program: Program | None = None
        self._program_seen_at = 0.0
        self._lookup_batches = 0
        self._batcher = Batcher(router, self._run, limits, Lane.MAIN)
        self.is_overloaded = self._batcher.is_overloaded

    def submit(self, command: Command, extra_seconds: float = 0) -> Coroutine[Any, Any, Answer]:
        """Queues the command for its wallet's node, and answers only after a durable commit.

        The batcher calls `_run` with all the commands that have queued for that node.
        """
        is_large = extra_seconds >= 1
        return self._batcher.submit(command.wallet_id, command, extra_seconds, is_large)

    async def recent_program(self, near: UUID) -> Program:
        """The program, for a read. If no batch has just checked it, `near`'s node is asked."""
        if not self._program or time.monotonic() - self._program_seen_at > RECENT_SECONDS:
            with suppress(RefusedError):
                await self.submit(FindWallet(wallet_id=near, kind=None, origin=WORKER))
        assert self._program
        return self._program

    async def _run(
        self, connection: AsyncConnection, jobs: list[Write], grouping: Grouping
    ) -> None:
        if grouping == Grouping.SHARD:
            try:
                await _await_shard(connection, jobs[0].key)
            except psycopg.Error as error:
                if is_transient(error) and not connection.broken:
                    raise BlockedError(None) from None
                raise
        try:
            await self._write_and_answer(connection, jobs, grouping)
        finally:
            if grouping != Grouping.NODE and any(job.item.is_bulky for job in jobs):
                # libpq never shrinks a connection's buffer, so each would keep its largest commit.
                await connection.close()

    async def _write_and_answer(
        self, connection: AsyncConnection, jobs: list[Write], grouping: Grouping
    ) -> None:
        traced = batch_begins(jobs)
        if grouping == Grouping.KEY:
            # This wallet keeps losing races. Under its lock it can't, so it always finishes.
            with confirmed(connection):
                async with connection.transaction():
                    await _lock_wallet(connection, jobs[0].key)
                    outcomes = await self._write(connection, jobs, traced, assume_new=False)
            # Citus does not pass on a worker's warning about the COMMIT that it forwarded.
            await await_standby(connection, [jobs[0].key])
        else:
            try:
                self._lookup_batches -= 1
                outcomes = await self._write(
                    connection, jobs, traced, assume_new=self._lookup_batches < 0
                )
            except psycopg.errors.LockNotAvailable as error:
                LOCK_WAITS.inc()
                if wallet_id := WALLET.parse(f"{WALLET.prefix}{error.diag.message_detail}"):
                    raise BlockedError(wallet_id) from None
                raise
        for job, outcome in outcomes:
            job.finish(outcome)

    async def _write(
        self, connection: AsyncConnection, jobs: list[Write], traced: list[str], assume_new: bool
    ) -> Outcomes:
        """Loads, decides and commits. Returns the outcomes, but none for a wallet that another
        writer changed meanwhile: the batcher runs those jobs again.

        With `assume_new`, request ids skip the duplicate lookup. The primary key of `requests`
        then proves that each was new, or the batch runs again with the lookups.
        """
        outcomes: Outcomes = []
        while len(outcomes) < len(jobs):
            with spans("load", traced, batch_size=len(jobs)):
                batch = await self._load(connection, jobs, assume_new)
            outcomes.clear()
            for job in jobs:
                try:
                    outcomes.append((job, batch.decide(job.item)))
                except NotLoadedError:
                    # The rule needs another row, so the loop loads and decides once more.
                    continue
                except Exception as error:
                    outcomes.append((job, error))

        if batch.unrecorded_requests:
            self._lookup_batches = LOOKUP_BATCHES
            if assume_new:
                return await self._write(connection, jobs, traced, assume_new=False)
        if len(batch.events) < len(jobs):
            # An answer that writes nothing, such as a replay, has no commit of its own to wait for.
            answered = {
                j.key for j, o in outcomes if isinstance(o, Answer) and not j.item.only_reads
            }
            await await_standby(connection, answered - {event.wallet_id for event in batch.events})
        if not batch.events:
            return outcomes
        with spans("commit", traced, events=len(batch.events)):
            lost_races = await _commit_wallets(
                connection, jobs[0].key, *batch.rows, spans_shards=spans_shards(jobs)
            )
        if lost_races is None:
            # An id was stored already, so the commit stored nothing.
            if not assume_new:
                raise RuntimeError("A row was stored for a wallet without raising its version.")
            self._lookup_batches = LOOKUP_BATCHES
            return await self._write(connection, jobs, traced, assume_new=False)
        if lost_races:
            LOST_RACES.inc(len(lost_races))
            return [outcome for outcome in outcomes if outcome[0].key not in lost_races]
        return outcomes

    async def _load(
        self, connection: AsyncConnection, jobs: list[Write], assume_new: bool
    ) -> Batch:
        request_keys = [
            {"wallet_id": job.key, "scope": scope, "external_id": external_id}
            for job in jobs
            for scope, external_id in job.item.keys_to_look_up(assume_new)
        ]
        wallet_ids = list({job.key.int: job.key for job in jobs}.values())
        # Each load checks the program, so a change holds from the next request on, everywhere.
        program = self._program
        known = program.version if program else 0
        loaded = await _load_wallets(
            connection,
            jobs[0].key,
            wallet_ids,
            request_keys,
            known,
            spans_shards=spans_shards(jobs),
        )
        if loaded.program:
            program = Program(ProgramVersion.model_validate(loaded.program), self._zone)
            self._program = program
        assert program
        self._program_seen_at = time.monotonic()
        return Batch(loaded, program)
