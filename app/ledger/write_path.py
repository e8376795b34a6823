"""The one way that a wallet changes: route, load, decide, commit."""

from uuid import UUID

from psycopg import AsyncConnection

from app.ledger.batch import Batch, Loaded
from app.ledger.commands import Answer, Command
from app.ledger.functions import SqlFunction
from app.ledger.program import Program
from sharding.batching import Batcher, Job, Limits
from sharding.router import Router

_lock = SqlFunction("lock_wallet", 0, type(None))
_load = SqlFunction("load_wallets", 2, Loaded)
_commit = SqlFunction("commit_wallets", 4, set[UUID])

Write = Job[Command, Answer]


class WritePath:
    def __init__(self, router: Router, program: Program, limits: Limits) -> None:
        self.program = program
        self._batcher = Batcher(router, self._run, limits)

    async def submit(self, command: Command, extra_seconds: float = 0) -> Answer:
        """Answers only after a durable commit."""
        return await self._batcher.submit(command.wallet_id, command, extra_seconds)

    async def _run(self, connection: AsyncConnection, jobs: list[Write], troubled: bool) -> None:
        if troubled:
            # With the lock held it can't lose again, so even the hottest wallet finishes.
            async with connection.transaction():
                await _lock(connection, jobs[0].key)
                outcomes = await self._write(connection, jobs)
        else:
            outcomes = await self._write(connection, jobs)
        for job, outcome in outcomes:
            job.finish(outcome)

    async def _write(
        self, connection: AsyncConnection, jobs: list[Write]
    ) -> list[tuple[Write, Answer | Exception]]:
        """The outcomes of all jobs but those whose wallet another writer changed meanwhile."""
        route = jobs[0].key
        request_keys = [
            {"wallet_id": job.key, "scope": request.scope, "external_id": request.external_id}
            for job in jobs
            if (request := job.item.request)
        ]
        loaded = await _load(connection, route, {job.key for job in jobs}, request_keys)

        batch = Batch(loaded, self.program)
        outcomes: list[tuple[Write, Answer | Exception]] = []
        for job in jobs:
            try:
                outcomes.append((job, batch.decide(job.item)))
            except Exception as error:
                outcomes.append((job, error))
        if not batch.events:
            return outcomes

        lost = await _commit(
            connection,
            route,
            batch.changed_wallets,
            batch.events,
            batch.requests,
            batch.attachments,
        )
        return [outcome for outcome in outcomes if outcome[0].key not in lost] if lost else outcomes
