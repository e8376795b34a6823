"""Writes logs to standard error, as one JSON object on each line.

A thread does the writing. If whoever reads the log stalls, lines are dropped, and no purchase
waits.
"""

import atexit
import fcntl
import logging
import os
import select
import stat
import threading
import time
from collections import deque
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec
import structlog
from prometheus_client import Counter

from app.platform.cpfs import without_cpfs

STDERR = 2
WRITE_EVERY_SECONDS = 0.1
MAX_WAITING_LINES = 50_000
LAST_WRITE_SECONDS = 2

DROPPED = Counter("bolso_log_lines_dropped", "Log lines that standard error did not take.")

_encode_lines = msgspec.json.Encoder().encode_lines


class LogWriter:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
        self._waiting: deque[msgspec.Struct | msgspec.Raw] = deque()
        self._write_lock = threading.Lock()
        self._writable = select.poll()
        self._writable.register(descriptor, select.POLLOUT)
        threading.Thread(target=self._keep_writing, name="logs", daemon=True).start()

    def add(self, line: msgspec.Struct | msgspec.Raw) -> None:
        if len(self._waiting) < MAX_WAITING_LINES:
            self._waiting.append(line)
        else:
            DROPPED.inc()

    def write(self, text: str) -> None:
        """Takes a whole line from the logging libraries."""
        self.add(msgspec.Raw(text.rstrip("\n").encode()))

    def flush(self) -> None:
        """Writes at once to a file, which can't stall, so that a crash does not lose a warning."""
        if self._is_file:
            self._write_waiting()

    def finish(self) -> None:
        """Waits up to LAST_WRITE_SECONDS for the last lines to be written."""
        deadline = time.monotonic() + LAST_WRITE_SECONDS
        while (self._waiting or self._write_lock.locked()) and time.monotonic() < deadline:
            time.sleep(WRITE_EVERY_SECONDS / 10)

    def _keep_writing(self) -> None:
        while True:
            time.sleep(WRITE_EVERY_SECONDS)
            self._write_waiting()

    def _write_waiting(self) -> None:
        with self._write_lock:
            if not (lines := [self._waiting.popleft() for _ in range(len(self._waiting))]):
                return
            rest = _encode_lines(lines)
            # Without a lock, long writes from processes that share a pipe would interleave.
            self._lock_pipe(fcntl.LOCK_EX)
            try:
                while rest:
                    # Whoever made the pipe may have made it non-blocking.
                    self._writable.poll()
                    with suppress(BlockingIOError):
                        rest = rest[os.write(self._descriptor, rest) :]
            except OSError:
                DROPPED.inc(rest.count(b"\n"))
            finally:
                self._lock_pipe(fcntl.LOCK_UN)

    def _lock_pipe(self, operation: int) -> None:
        if not self._is_file:
            with suppress(OSError):
                fcntl.lockf(self._descriptor, operation)


@cache
def log_writer() -> LogWriter:
    writer = LogWriter(STDERR)
    atexit.register(writer.finish)
    return writer


def _mask_cpfs(_: object, __: str, line: structlog.typing.EventDict) -> structlog.typing.EventDict:
    """Masks every text field: a database error can quote a row, and a subject can be a CPF."""
    return {key: without_cpfs(v) if isinstance(v, str) else v for key, v in line.items()}


def configure_logs() -> None:
    stream: Any = log_writer()
    stamps: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    render: list[structlog.typing.Processor] = [
        structlog.processors.format_exc_info,
        _mask_cpfs,
        structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=stamps + render,
        logger_factory=structlog.WriteLoggerFactory(stream),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler(stream)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=stamps,
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *render],
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # The pool would log every failed connection. The router logs the outage once.
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)
