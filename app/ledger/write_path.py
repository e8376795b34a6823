"""The one way that a wallet changes: route, load, decide, commit."""

import time
from contextlib import suppress
from uuid import UUID
from zoneinfo import ZoneInfo

import psycopg
from psycopg import AsyncConnection

from app.ledger.batch import Batch, Loaded
from app.ledger.commands import WORKER, Answer, Command, Find
from app.ledger.functions import SqlFunction
from app.ledger.ids import WALLET
from app.ledger.program import Program, ProgramVersion
from app.problems import RefusedError
from app.telemetry.batches import LOCK_WAITS, LOST_RACES, batch_begins
from app.telemetry.tracing import spans
from sharding.batching import Batcher, BlockedError, Job, Limits, Width, is_transient
from sharding.router import Router

_await_shard = SqlFunction("await_shard", 0, type(None))
_lock = SqlFunction("lock_wallet", 0, type(None))
_load = SqlFunction("load_wallets", 3, Loaded)
_commit = SqlFunction("commit_wallets", 5, set[UUID])

RECENT_SECONDS = 1.0

Write = Job[Command, Answer]


class WritePath:
    def __init__(self, router: Router, zone: ZoneInfo, limits: Limits) -> None:
        self._zone = zone
        self._program: Program | None = None
        self._program_seen_at = 0.0
        self._batcher = Batcher(router, self._run, limits)

    async def submit(self, command: Command, extra_seconds: float = 0) -> Answer:
        """Answers only after a durable commit."""
        is_large = extra_seconds >= 1
        return await self._batcher.submit(command.wallet_id, command, extra_seconds, is_large)

    async def recent_program(self, near: UUID) -> Program:
        """For a read. If no batch has just checked it, the node that holds `near` is asked."""
        if not self._program or time.monotonic() - self._program_seen_at > RECENT_SECONDS:
            with suppress(RefusedError):
                await self.submit(Find(wallet_id=near, kind=None, origin=WORKER))
        assert self._program
        return self._program

    async def _run(self, connection: AsyncConnection, jobs: list[Write], width: Width) -> None:
        if width == Width.SHARD:
            try:
                await _await_shard(connection, jobs[0].key)
            except psycopg.Error as error:
                if is_transient(error) and not connection.broken:
                    raise BlockedError(None) from None
                raise
        if width == Width.KEY:
            # With the lock held it can't lose again, so even the hottest wallet finishes.
            async with connection.transaction():
                await _lock(connection, jobs[0].key)
                outcomes = await self._write(connection, jobs)
        else:
            try:
                outcomes = await self._write(connection, jobs)
            except psycopg.errors.LockNotAvailable as error:
                LOCK_WAITS.inc()
                if wallet_id := WALLET.parse(f"{WALLET.prefix}{error.diag.message_detail}"):
                    raise BlockedError(wallet_id) from None
                raise
        for job, outcome in outcomes:
            job.finish(outcome)

    async def _write(
        self, connection: AsyncConnection, jobs: list[Write]
    ) -> list[tuple[Write, Answer | Exception]]:
        """The outcomes of all jobs but those whose wallet another writer changed meanwhile."""
        route, traced = jobs[0].key, batch_begins(jobs)
        request_keys = [
            {"wallet_id": job.key, "scope": scope, "external_id": external_id}
            for job in jobs
            for scope, external_id in {k[:2] for k in (job.item.request, job.item.subject) if k}
        ]
        # Each load checks the program, so a change holds from the next request on, everywhere.
        program = self._program
        known = program.version if program else 0
        with spans("load", traced, batch_size=len(jobs)):
            loaded = await _load(connection, route, {job.key for job in jobs}, request_keys, known)
        if loaded.program:
            program = Program(ProgramVersion.model_validate(loaded.program), self._zone)
            self._program = program
        assert program
        self._program_seen_at = time.monotonic()

        batch = Batch(loaded, program)
        outcomes: list[tuple[Write, Answer | Exception]] = []
        for job in jobs:
            try:
                outcomes.append((job, batch.decide(job.item)))
            except Exception as error:
                outcomes.append((job, error))
        if not batch.events:
            return outcomes

        with spans("commit", traced, events=len(batch.events)):
            lost = await _commit(
                connection,
                route,
                batch.changed_wallets,
                batch.events,
                list(batch.new_requests.values()),
                list(batch.changed_requests.values()),
                batch.attachments,
            )
        if not lost:
            return outcomes
        LOST_RACES.inc(len(lost))
        return [outcome for outcome in outcomes if outcome[0].key not in lost]
