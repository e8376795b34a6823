"""What a wallet holds, and what happened to it."""

from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import APIRouter, Query
from pydantic import Field
from sqlalchemy import Select, func

from app.fields import ExternalId, Instant, Page, Pocket, TransactionId, WalletId
from app.ledger import accounts
from app.ledger.ids import parse_transaction_id
from app.ledger.tables import AnyRow
from app.ledger.wallet import Kind
from app.problems import not_found
from app.statements.queries import as_line, as_transaction, events, events_of, pocket_balances
from app.statements.schemas import Balances, MovementType, StatementLine, Transaction
from app.web.calls import AsCardholderOrAuditor, Call
from app.web.paging import Paging

_Sequence: Any = Annotated[int, Field(strict=True, ge=1, le=10**18)]

router = APIRouter(prefix="/v1", tags=["Balances and statements"])


async def _read_events(
    call: Call, wallet_id: UUID, query: Select[*tuple[Any, ...]]
) -> list[AnyRow]:
    rows = await call.read_shard(wallet_id, query)
    # An employer's own wallet is not served here.
    if not rows or rows[0].employer_id == wallet_id:
        await call.read_wallet(wallet_id, Kind.EMPLOYEE, Kind.STRAY_CARD)
    return rows


@router.get("/wallets/{wallet_id}/balances")
async def get_balances(
    wallet_id: WalletId, call: AsCardholderOrAuditor, at: Instant | None = None
) -> Balances:
    """For the cardholder, and auditors. With `at`, the balances at that instant."""
    wallet = await call.read_wallet(wallet_id, Kind.EMPLOYEE)
    version, balances = wallet.version, wallet.balances
    if at and at < wallet.updated_at:
        last = events_of(wallet_id).where(events.created_at <= at).order_by(events.sequence.desc())
        rows = await call.read_shard(wallet_id, last.limit(1))
        version, balances = (rows[0].sequence, rows[0].balances) if rows else (0, {})
    program = await call.services.ledger.recent_program(wallet_id)
    pockets = pocket_balances(balances, program.pockets)
    return Balances(wallet_id=wallet_id, version=version, pockets=pockets)


@router.get("/wallets/{wallet_id}/statement")
async def get_statement(
    wallet_id: WalletId,
    call: AsCardholderOrAuditor,
    paging: Paging,
    pocket: Annotated[Pocket | None, Query(description="Count only this pocket's part.")] = None,
    movement: Annotated[MovementType | None, Query(alias="type", examples=["purchase"])] = None,
    start: Annotated[Instant | None, Query(alias="from", description="Inclusive.")] = None,
    end: Annotated[Instant | None, Query(alias="to", description="Exclusive.")] = None,
) -> Page[StatementLine]:
    """For the cardholder, and auditors. What moved money, newest first."""
    query = events_of(wallet_id).where(func.cardinality(events.leg_accounts) > 0)
    if before := paging.after(_Sequence):
        query = query.where(events.sequence < before)
    if pocket:
        own = [accounts.available(pocket), accounts.held(pocket), accounts.owed(pocket)]
        query = query.where(events.leg_accounts.overlap(own))
    if movement:
        query = query.where(events.type == movement.value)
    if start:
        query = query.where(events.created_at >= start)
    if end:
        query = query.where(events.created_at < end)
    query = query.order_by(events.sequence.desc()).limit(paging.limit + 1)
    rows = await _read_events(call, wallet_id, query)
    return paging.page(rows, lambda row: as_line(row, pocket), lambda row: row.sequence)


@router.get("/wallets/{wallet_id}/events")
async def get_events(
    wallet_id: WalletId,
    call: AsCardholderOrAuditor,
    paging: Paging,
    after: Annotated[
        int, Query(ge=0, lt=10**18, description="The last sequence you have.", examples=[0])
    ] = 0,
    event_type: Annotated[
        str | None, Query(alias="type", pattern="^[a-z_]{1,32}$", examples=["decline"])
    ] = None,
    external_id: Annotated[
        ExternalId | None,
        Query(description="Only the events with this external id or original external id."),
    ] = None,
    order: Literal["oldest", "newest"] = "oldest",
) -> Page[Transaction]:
    """For the cardholder, and auditors. Everything that happened, declines too, oldest first."""
    newest = order == "newest"
    query = events_of(wallet_id).where(events.sequence > after)
    if last := paging.after(_Sequence):
        query = query.where(events.sequence < last if newest else events.sequence > last)
    if event_type:
        query = query.where(events.type == event_type)
    if external_id:
        named = (events.external_id == external_id) | (events.original_external_id == external_id)
        query = query.where(named)
    query = query.order_by(events.sequence.desc() if newest else events.sequence)
    rows = await _read_events(call, wallet_id, query.limit(paging.limit + 1))
    return paging.page(rows, as_transaction, lambda row: row.sequence)


@router.get("/transactions/{transaction_id}")
async def get_transaction(
    transaction_id: TransactionId, call: AsCardholderOrAuditor
) -> Transaction:
    """For the cardholder, and auditors."""
    if key := parse_transaction_id(transaction_id):
        wallet_id, sequence = key
        query = events_of(wallet_id).where(events.sequence == sequence)
        if rows := await call.read_shard(wallet_id, query, "transaction"):
            return as_transaction(rows[0])
    raise not_found("transaction")
