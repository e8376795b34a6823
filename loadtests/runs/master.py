"""Starts the monitor for each run, and carries messages between it and the generators."""

import logging
import os
import subprocess
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import gevent  # type: ignore[import-untyped]
import msgspec
from gevent.pool import Group  # type: ignore[import-untyped]
from gevent.queue import Empty, Queue  # type: ignore[import-untyped]
from locust.runners import STATE_MISSING, MasterRunner

from app.local.deployment import BOLSO
from loadtests.runs.messages import BACKGROUND_DONE, START, STOP, UPDATE, RunOptions, Summary

if TYPE_CHECKING:
    from loadtests.runs.users import Cardholders

# The run ends if no generator sends anything for this long.
SILENCE_SECONDS = 60

log = logging.getLogger("bolso")


class Master:
    """Locust's master has one, and so does a Locust process that runs alone."""

    def __init__(self, environment: Any, suite: "type[Cardholders]") -> None:
        self._environment, self._runner, self._suite = environment, environment.runner, suite
        self._updates, self._running, self._stopping = Queue(), Group(), False
        self._runner.register_message(UPDATE, lambda msg, **_: self._updates.put(msg.data))
        environment.events.test_start.add_listener(self._start)
        environment.events.test_stopping.add_listener(self._finish)
        environment.events.quitting.add_listener(self._finish)
        options = environment.parsed_options
        # Locust's own timer would count the preparations, and so cut the run short.
        options.duration, options.run_time = options.run_time or options.duration, None

    def _start(self, **_: object) -> None:
        self._updates, self._stopping = Queue(), False
        self._environment.process_exit_code = 1
        self._running.spawn(self._run).link(self._end_locusts_test)

    def _finish(self, **_: object) -> None:
        self._stopping = True
        if self._running:
            self._runner.send_message(STOP)
            self._running.join()

    def _end_locusts_test(self, _: object) -> None:
        if not self._stopping:
            headless = self._environment.parsed_options.headless
            gevent.spawn(self._runner.quit if headless else self._runner.stop)

    def _run(self) -> None:
        given, suite, workers = self._environment.parsed_options, self._suite, self._workers()
        options: dict[str, Any] = {n: getattr(given, n, None) for n in RunOptions.__struct_fields__}
        options |= {"suite": suite.suite, "max_growth_mb": suite.max_growth_mb}
        options |= {"background": suite.chore, "generators": len(workers)}
        options["audit"] = not given.no_audit
        with subprocess.Popen(
            [*BOLSO, "load", "monitor", msgspec.json.encode(RunOptions(**options))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"BOLSO_API_URL": self._environment.host or suite.host or ""},
            # Ctrl-C must not reach it, so that an interrupted run is still checked.
            start_new_session=True,
        ) as monitor:
            summary = self._talk_to(monitor, dict(enumerate(workers, 1)))
        for line in summary.lines:
            log.info(line)
        for fault in summary.faults:
            self._runner.stats.log_error("RUN", suite.suite, fault)
        self._environment.process_exit_code = int(bool(summary.faults))

    def _talk_to(self, monitor: Any, workers: dict[int, str | None]) -> Summary:
        """The monitor writes three lines: the setup, the end of background work, the summary."""
        if (setup := monitor.stdout.readline()) and not self._stopping:
            for number, worker in workers.items():
                self._runner.send_message(START, [number, setup], worker)
            background = gevent.spawn(monitor.stdout.readline)
            background.link(lambda _: self._runner.send_message(BACKGROUND_DONE))
            with suppress(BrokenPipeError), monitor.stdin:
                self._forward_updates(monitor, workers)
            background.join()
            self._runner.send_message(STOP)
            if summary := monitor.stdout.readline():
                return msgspec.json.decode(summary, type=Summary)
        return Summary(["The run could not be judged. The terminal says why."], [])

    def _forward_updates(self, monitor: Any, unfinished: dict[int, str | None]) -> None:
        heard_at = time.monotonic()
        while unfinished and time.monotonic() - heard_at < SILENCE_SECONDS:
            try:
                number, is_last, update = self._updates.get(timeout=1)
            except Empty:
                if not set(unfinished.values()) & set(self._workers()):
                    return
                continue
            monitor.stdin.write(update + b"\n")
            monitor.stdin.flush()
            heard_at = time.monotonic()
            if is_last:
                del unfinished[number]

    def _workers(self) -> list[str | None]:
        if not isinstance(self._runner, MasterRunner):
            return [None]
        return [worker.id for worker in self._runner.clients.all if worker.state != STATE_MISSING]
