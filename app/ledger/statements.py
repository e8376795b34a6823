"""Pages through a wallet's statement, newest first, and says where the archive begins."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, TypeVar
from uuid import UUID

from fastapi import Depends, Query
from sqlalchemy import Select

from app.ledger.database import Database
from app.ledger.queries import archived_part, events_of
from app.ledger.tables import AnyRow, events
from app.platform.fields import History, Instant
from app.platform.http.paging import PageRequest, Paging, SequenceKey
from app.platform.problems import archived

Line = TypeVar("Line")


@dataclass
class StatementRequest:
    paging: PageRequest
    start: datetime | None
    end: datetime | None

    def query(self, wallet_id: UUID) -> Select[*tuple[Any, ...]]:
        query = events_of(wallet_id)
        if before := self.paging.after(SequenceKey):
            query = query.where(events.sequence < before)
        if self.start:
            query = query.where(events.created_at >= self.start)
        if self.end:
            query = query.where(events.created_at < self.end)
        return query.order_by(events.sequence.desc()).limit(self.paging.limit + 1)

    async def page(
        self,
        database: Database,
        wallet_id: UUID,
        rows: Sequence[AnyRow],
        as_line: Callable[[AnyRow], Line],
    ) -> History[Line]:
        page = self.paging.page(rows, as_line, lambda row: row.sequence)
        gone = None if page.next_cursor else await archived_part(database, wallet_id)
        if not gone or (self.start and self.start > gone.updated_at):
            return History(**dict(page))
        if self.end and self.end <= gone.before:
            raise archived()
        return History(**dict(page), archived_before=gone.before)


async def _statement_request(
    paging: Paging,
    start: Annotated[Instant | None, Query(alias="from", description="Inclusive.")] = None,
    end: Annotated[Instant | None, Query(alias="to", description="Exclusive.")] = None,
) -> StatementRequest:
    return StatementRequest(paging, start, end)


StatementPaging = Annotated[StatementRequest, Depends(_statement_request)]
