"""Database servers whose clock a test sets, so that real days and months can pass."""

import os
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pytest

from tests.support.clusters import local_servers

FAKETIME = next(Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None)
ZONE = ZoneInfo("America/Sao_Paulo")


class Clock:
    """Starts years ago. So Bolso's processes, whose clock is the real one, agree that days end."""

    def __init__(self, file):
        self._file = file
        self.reset()

    def reset(self):
        self.set(datetime(2020, 2, 1, 9, tzinfo=ZONE))

    def now(self):
        return datetime.now(ZONE) + timedelta(seconds=self._offset)

    def today(self):
        return self.now().date()

    def set(self, instant):
        self._offset = round((instant - datetime.now(UTC)).total_seconds())
        draft = self._file.with_suffix(".new")
        draft.write_text(f"{self._offset:+}")
        draft.chmod(0o644)
        draft.rename(self._file)

    @contextmanager
    def wrong_by(self, **error):
        """And then it is corrected."""
        self.set(self.now() + timedelta(**error))
        try:
            yield
        finally:
            self.set(self.now() - timedelta(**error))

    def next_day(self, days=1):
        """Returns the day that was."""
        was = self.today()
        self.set(datetime.combine(was + timedelta(days), time(9), ZONE))
        return was

    def next_month(self):
        first = (self.today().replace(day=1) + timedelta(31)).replace(day=1)
        return self.next_day((first - self.today()).days)


def _without_waits(library):
    """Hides libfaketime's own versions of the calls in which PostgreSQL waits, by renaming them.

    During those, it gives the real time to a signal handler. A timer that was left from an earlier
    statement would then find the current statement's time limit years overdue, and cancel it.
    """
    for call in (b"epoll_wait", b"poll", b"select", b"nanosleep"):
        library = library.replace(call + b"\0", call.upper() + b"\0")
    return library


@contextmanager
def servers_with_a_clock(folder, workers):
    if not FAKETIME:
        pytest.skip("libfaketime is not installed, so no day can pass")
    with TemporaryDirectory() as shared, ExitStack() as stack:
        # The servers may run as another user.
        Path(shared).chmod(0o755)
        file, library = Path(shared, "offset"), Path(shared, FAKETIME.name)
        library.write_bytes(_without_waits(FAKETIME.read_bytes()))
        library.chmod(0o755)
        clock = Clock(file)
        faking = {"FAKETIME_TIMESTAMP_FILE": str(file), "FAKETIME_NO_CACHE": "1"}
        with patch.dict(os.environ, faking, LD_PRELOAD=str(library), DONT_FAKE_MONOTONIC="1"):
            servers = stack.enter_context(local_servers(folder, workers))
        servers.clock = clock
        yield servers
