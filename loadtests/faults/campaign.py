"""Runs the stories and the faults together, lets the service catch up, and saves the history."""

import asyncio
import shutil
import signal
import subprocess
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from random import Random

import psycopg
import uvloop

from app.ledger.pseudonyms import read_pseudonyms
from app.local.deployment import BOLSO
from app.platform.server.accepting import allow_many_sockets
from loadtests.faults.client import Client, NoAnswerError
from loadtests.faults.history import History, Run
from loadtests.faults.saboteur import Saboteur
from loadtests.faults.sinks import SINKS
from loadtests.faults.stage import Stage, wait_until
from loadtests.faults.steps import WORDS
from loadtests.faults.stories import FORGETFUL_PLACE, Stories
from loadtests.harness.errors import BenchmarkError
from sharding.shard_map import ShardMap

TICK_SECONDS = 0.4
OPERATIONS_PER_STORY = 1.35
# Past this many seconds' worth, no further story starts.
WAITING_SECONDS = 4
# The rate gives way on a machine that is short of time. Overload has a test of its own.
LEAST_PACE, SLOWING, QUICKENING = 0.2, 0.85, 0.05
SETTLEMENTS = 8
HOLD_SECONDS = 2
# After a fault, so that its recovery is seen apart from the next one.
CALM_SECONDS = 2.5
PROGRESS_SECONDS = 30
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
DISK_BYTES, DISK_BYTES_PER_OPERATION = 2**30, 5_000

_UNFINISHED = """
    SELECT (SELECT count(*) FROM funding_pages WHERE credited_at IS NULL)
        + (SELECT count(*) FROM requests WHERE due_at < now() + interval '1 minute')
        + (SELECT count(*) FROM outbox)
"""
_EVENTS = """
    SELECT json_build_object(
        'wallet', wallet_id, 'sequence', sequence, 'at', extract(epoch FROM created_at),
        'type', type, 'external_id', external_id, 'original_external_id', original_external_id,
        'correlation_id', correlation_id, 'merchant_id', merchant_id,
        'card_status', details -> 'card_status', 'hash', encode(hash, 'hex'), 'balances', balances,
        'legs', (SELECT coalesce(jsonb_object_agg(account, amount), '{}')
            FROM unnest(leg_accounts, leg_amounts) AS legs (account, amount)))::text
    FROM ledger_events ORDER BY wallet_id, sequence
"""
_WALLETS = "SELECT json_build_array(wallet_id, version, balances)::text FROM wallets"


@dataclass
class Plan:
    seed: int
    operations: int
    faults: int
    rate: float
    wallets: int
    apis: int = 3
    sink: str = "webhook"
    # Words that a fault's kind must have one of. Empty for all kinds.
    only: list[str] = field(default_factory=list)


class Campaign:
    def __init__(self, plan: Plan, folder: Path, say: Callable[[str], None]) -> None:
        if folder.exists() and any(folder.iterdir()):
            raise BenchmarkError(f"{folder} is not empty. Choose another --out.")
        folder.mkdir(parents=True, exist_ok=True)
        self._plan, self._say, self._history = plan, say, History(folder)
        disk_bytes = DISK_BYTES + plan.operations * DISK_BYTES_PER_OPERATION
        self.stage = Stage(folder / "cluster", plan.apis, disk_bytes)
        self._struck = 0
        self._is_stopping = False

    def run(self, prepare: Callable[[Stage], object] = lambda _: None) -> None:
        """`prepare` may change the stage before any service starts."""
        plan, history, stage = self._plan, self._history, self.stage
        allow_many_sockets()
        with ExitStack() as stack:
            for journal in (history.operations, history.faults, history.deliveries):
                stack.enter_context(journal)
            stack.callback(self._delete_data)
            sink = stack.enter_context(SINKS[plan.sink](history.deliveries))
            stack.enter_context(stage.running(sink))
            prepare(stage)
            stage.start_services({str(WORDS[FORGETFUL_PLACE]["mcc"]): HOLD_SECONDS})
            self._run = Run(plan.seed, plan.sink, stage.placements(), time.time())
            if stage.no_disk:
                self._run.skipped.append(f"Filling a disk, since {stage.no_disk}")
                self._say(f"SKIPPED: {self._run.skipped[-1]}.")
            handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
            uvloop.run(self._play())
            for number, handler in handlers.items():
                signal.signal(number, handler)
            self._run.seconds = time.time() - self._run.began
            self._say("Waiting for the worker to finish, and saving the ledger.")
            self._finish()
        with history.run:
            history.run.add(self._run)

    async def _play(self) -> None:
        plan, stage, random = self._plan, self.stage, Random(self._plan.seed)
        self._client = Client(list(stage.ports.values()), stage.token, self._history.operations)
        async with await psycopg.AsyncConnection.connect(stage.cluster.admin_url) as connection:
            shard_map = await ShardMap.read(connection, "wallets")
        stories = Stories(self._client, shard_map, read_pseudonyms(stage.cluster.service_url))
        await stories.open(random, plan.wallets)
        for number in STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, self._stop_early)
        sabotage = asyncio.create_task(self._sabotage(Random(random.random())))
        running: set[asyncio.Task[None]] = set()

        def start(story: Awaitable[None]) -> None:
            running.add(task := asyncio.create_task(self._tell(story)))
            task.add_done_callback(running.remove)

        kinds, weights = list(stories.weights), list(stories.weights.values())
        settlements, said, owed, pace = 1, time.monotonic(), 0.0, LEAST_PACE
        while not (sabotage.done() and self._has_sent(plan.operations)):
            # In bursts, so that they race.
            pause = asyncio.create_task(asyncio.sleep(TICK_SECONDS))
            pace = pace * SLOWING if self._client.was_kept_waiting() else pace + QUICKENING
            pace = min(1, max(LEAST_PACE, pace))
            if len(running) < (rate := plan.rate * pace) * WAITING_SECONDS:
                due, owed = divmod(owed + rate * TICK_SECONDS / OPERATIONS_PER_STORY, 1)
                for kind in random.choices(kinds, weights, k=int(due)):
                    start(kind(Random(random.random())))
            if settlements <= min(self._progress() * SETTLEMENTS, SETTLEMENTS - 1):
                settlements += 1
                start(stories.settle())
            if time.monotonic() - said > PROGRESS_SECONDS:
                said = time.monotonic()
                self._say(f"{self._client.finished:,} operations, {self._struck} faults")
            await pause
        await asyncio.gather(self._tell(sabotage), *running)
        await self._tell(stories.settle())
        for api in self._client.apis:
            api.close()

    def _stop_early(self) -> None:
        self._say("Stopping once the current fault is mended. What has run is then checked.")
        self._is_stopping = True

    def _has_sent(self, operations: float) -> bool:
        return self._is_stopping or self._client.finished >= operations

    def _progress(self) -> float:
        faults = self._struck / self._plan.faults if self._plan.faults else 1
        return min(self._client.finished / self._plan.operations, faults)

    async def _tell(self, story: Awaitable[None]) -> None:
        """A story that fails is noted, and the others go on."""
        try:
            await story
        except NoAnswerError:
            self._run.troubles.append("A client gave up, since the service did not recover.")
        except Exception as error:
            self._run.troubles.append(f"The campaign itself failed: {error!r}")

    async def _sabotage(self, random: Random) -> None:
        plan, loop = self._plan, asyncio.get_running_loop()

        async def hang_up() -> int:
            return self._client.hang_up()

        saboteur = Saboteur(
            self.stage, lambda: asyncio.run_coroutine_threadsafe(hang_up(), loop).result()
        )
        kinds = list(islice(saboteur.plan(random, plan.only), plan.faults))
        seeds, first = [random.random() for _ in kinds], self._client.finished

        async def strike_in_turn(own_lane: int) -> None:
            for number, (lane, kind) in enumerate(kinds):
                if lane != own_lane:
                    continue
                due = first + (plan.operations - first) * number / len(kinds)
                await asyncio.sleep(CALM_SECONDS)
                while not self._has_sent(due):  # noqa: ASYNC110
                    await asyncio.sleep(TICK_SECONDS)
                if self._is_stopping:
                    return
                strike = partial(saboteur.strike, lane, kind, Random(seeds[number]))
                self._history.faults.add(await loop.run_in_executor(threads, strike))
                self._struck += 1

        with ThreadPoolExecutor() as threads:
            await asyncio.gather(*map(strike_in_turn, range(len(saboteur.lanes))))
        await asyncio.sleep(CALM_SECONDS)

    def _finish(self) -> None:
        stage, troubles = self.stage, self._run.troubles
        services = (*stage.ports, *stage.background, *stage.nodes)
        troubles += [f"{name} ended by itself." for name in services if stage.has_ended(name)]
        left = None

        def has_advanced() -> bool:
            nonlocal left
            time.sleep(1)
            with suppress(psycopg.OperationalError):
                before, [(left,)] = left, stage.rows(_UNFINISHED)
                return before is None or left < before
            return False

        try:
            while left != 0:
                wait_until(has_advanced, "the worker has finished")
        except BenchmarkError as error:
            troubles.append(str(error))
        for journal, query in ((self._history.events, _EVENTS), (self._history.wallets, _WALLETS)):
            with journal, stage.connect() as connection:
                for (row,) in connection.cursor().stream(query.encode()):
                    journal.add_json(row.encode())
        verified = subprocess.run(
            [*BOLSO, "verify"], env=stage.environment, capture_output=True, text=True
        )
        if verified.returncode:
            troubles.append(f"`bolso verify` failed: {(verified.stdout + verified.stderr)[-500:]}")

    def _delete_data(self) -> None:
        """The logs stay."""
        for folder in self.stage.cluster.folder.glob("node-?"):
            shutil.rmtree(folder, ignore_errors=True)
