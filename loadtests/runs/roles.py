"""What Locust's master and workers do in a run. A lone Locust process does both."""

import logging
import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import gevent  # type: ignore[import-untyped]
import msgspec
from gevent.queue import Empty, Queue  # type: ignore[import-untyped]
from locust.runners import STATE_MISSING, MasterRunner

from app.local.deployment import BOLSO
from loadtests.runs.arrivals import Arrivals
from loadtests.runs.protocol import Batch, Brief, Plan, Verdict
from loadtests.runs.terminal import Terminal
from loadtests.runs.traffic import Traffic

if TYPE_CHECKING:
    from loadtests.runs.users import Cardholders

# A worker that sends nothing for this long is taken for dead.
SILENCE_SECONDS = 60

log = logging.getLogger("bolso")


class _Role:
    def __init__(self, environment: Any, suite: "type[Cardholders]") -> None:
        self._environment, self._runner, self._suite = environment, environment.runner, suite
        self._work = gevent.spawn(lambda: None)
        environment.events.test_stopping.add_listener(self._finish)
        environment.events.quitting.add_listener(self._finish)

    def _on(self, name: str, handle: Callable[[Any], object]) -> None:
        self._runner.register_message(name, lambda msg, **_: handle(msg.data))

    def _finish(self, **_: object) -> None:
        if not self._work.dead:
            self._stop()
            self._work.join()

    def _stop(self) -> None:
        raise NotImplementedError


class Generator(_Role):
    def __init__(self, environment: Any, suite: "type[Cardholders]") -> None:
        super().__init__(environment, suite)
        self._arrivals: Arrivals | None = None
        self._on("bolso_plan", self._begin)
        self._on("bolso_chore_done", lambda _: self._note_chore_done())
        self._on("bolso_stop", lambda _: self._stop())

    def _begin(self, data: dict[str, Any]) -> None:
        plan, number, suite = msgspec.convert(data["plan"], Plan), data["number"], self._suite
        terminal = Terminal(plan, self._environment.events.request)
        traffic = Traffic(plan, number, terminal, suite.hot_merchant, suite.hot_wallet)
        self._arrivals = Arrivals(plan.brief, number, terminal, suite.shape, self._send)
        self._work = gevent.spawn(self._arrivals.run, traffic, suite.mix)

    def _note_chore_done(self) -> None:
        if self._arrivals:
            self._arrivals.chore_is_done()

    def _send(self, batch: Batch) -> None:
        news = [batch.generator, batch.last, msgspec.json.encode(batch)]
        self._runner.send_message("bolso_batch", news)

    def _stop(self) -> None:
        if self._arrivals:
            self._arrivals.stop()


class Conductor(_Role):
    """Starts the referee, hands out its plan, and passes it the generators' news."""

    def __init__(self, environment: Any, suite: "type[Cardholders]") -> None:
        super().__init__(environment, suite)
        self._news = Queue()
        self._stopping = False
        self._on("bolso_batch", lambda news: self._news.put(news))
        environment.events.test_start.add_listener(self._begin)
        options = environment.parsed_options
        # Locust's own timer would count the preparations, and cut the run short.
        options.duration, options.run_time = options.run_time or options.duration, None

    def _begin(self, **_: object) -> None:
        self._news, self._stopping = Queue(), False
        self._environment.process_exit_code = 1
        self._work = gevent.spawn(self._conduct)
        self._work.link(self._leave)

    def _conduct(self) -> None:
        options, suite = self._environment.parsed_options, self._suite
        workers = self._workers()
        brief = {name: getattr(options, name, None) for name in Brief.__struct_fields__} | {
            "suite": suite.suite,
            "chore": suite.chore,
            "max_growth_mb": suite.max_growth_mb,
            "generators": len(workers),
            "audit": not options.no_audit,
        }
        with subprocess.Popen(
            [*BOLSO, "load", "referee", msgspec.json.encode(brief)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"BOLSO_API_URL": self._environment.host or suite.host or ""},
            # So that a run which Ctrl-C ends is still checked.
            start_new_session=True,
        ) as referee:
            verdict = self._talk_to(referee, workers)
        for line in verdict.lines:
            log.info(line)
        for fault in verdict.faults:
            self._runner.stats.log_error("RUN", suite.suite, fault)
        self._environment.process_exit_code = int(bool(verdict.faults))

    def _talk_to(self, referee: Any, workers: list[str | None]) -> Verdict:
        """It writes a line when the run may begin, when its chore is done, and with its verdict."""
        if (plan := referee.stdout.readline()) and not self._stopping:
            for number, worker in enumerate(workers, 1):
                data = {"plan": msgspec.json.decode(plan), "number": number}
                self._runner.send_message("bolso_plan", data, worker)
            chore = gevent.spawn(self._await_chore, referee)
            with suppress(BrokenPipeError), referee.stdin:
                self._pass_on(referee, dict(enumerate(workers, 1)))
            chore.join()
            self._stop()
            if verdict := referee.stdout.readline():
                return msgspec.json.decode(verdict, type=Verdict)
        return Verdict(["The run could not be judged. The terminal says why."], [])

    def _await_chore(self, referee: Any) -> None:
        referee.stdout.readline()
        self._runner.send_message("bolso_chore_done")

    def _pass_on(self, referee: Any, unfinished: dict[int, str | None]) -> None:
        silence = 0
        while unfinished and silence < SILENCE_SECONDS:
            try:
                number, last, batch = self._news.get(timeout=1)
            except Empty:
                silence += 1
                if not set(unfinished.values()) & set(self._workers()):
                    return
                continue
            silence = 0
            referee.stdin.write(batch + b"\n")
            referee.stdin.flush()
            if last:
                del unfinished[number]

    def _workers(self) -> list[str | None]:
        if not isinstance(self._runner, MasterRunner):
            return [None]
        return [worker.id for worker in self._runner.clients.all if worker.state != STATE_MISSING]

    def _stop(self) -> None:
        self._runner.send_message("bolso_stop")

    def _finish(self, **_: object) -> None:
        self._stopping = True
        super()._finish()

    def _leave(self, _: object) -> None:
        if not self._stopping:
            gevent.spawn(
                self._runner.quit
                if self._environment.parsed_options.headless
                else self._runner.stop
            )
