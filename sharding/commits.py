"""Detects a commit that is reported as done, with only a warning, although it may be lost."""

from collections.abc import Iterator
from contextlib import contextmanager

from psycopg import AsyncConnection
from psycopg.errors import Diagnostic, StatementCompletionUnknown

# PostgreSQL gives the first warning when the wait for a standby is cancelled. Citus gives the
# second when a worker dies during COMMIT.
_WARNINGS = ("wait for synchronous replication", "failed to commit transaction")


@contextmanager
def confirmed(connection: AsyncConnection) -> Iterator[None]:
    """Turns those warnings into an error that may be retried. The commit must be inside."""
    warnings: list[str] = []

    def on_notice(notice: Diagnostic) -> None:
        message = notice.message_primary or ""
        # The function's name is the same in every language, but Citus does not pass it on.
        if notice.source_function == "SyncRepWaitForLSN" or any(w in message for w in _WARNINGS):
            warnings.append(message)

    connection.add_notice_handler(on_notice)
    try:
        yield
    finally:
        connection.remove_notice_handler(on_notice)
    if warnings:
        raise StatementCompletionUnknown(warnings[0])
