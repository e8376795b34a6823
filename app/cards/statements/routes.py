"""What a wallet holds, and what happened to it."""

from typing import Annotated, Any, Literal
from uuid import UUID

from fastapi import APIRouter, Query, Response
from sqlalchemy import Select, func

from app.cards.inquiries.rules import Inquire
from app.cards.inquiries.schemas import Spendable
from app.cards.purchases.schemas import Reference
from app.cards.statements.queries import (
    as_balances,
    as_line,
    as_transaction,
    happened_by,
    with_metadata,
)
from app.cards.statements.schemas import Balances, MovementType, StatementLine, Transaction
from app.ledger import accounts
from app.ledger.calls import AsCardholderOrAuditor, Call
from app.ledger.program import Rail
from app.ledger.queries import archived_part, events_of, no_such_event
from app.ledger.statements import StatementPaging
from app.ledger.tables import AnyRow, events
from app.ledger.wallet import Kind
from app.platform.fields import (
    ExternalId,
    History,
    Instant,
    Mcc,
    MerchantId,
    Pocket,
    TransactionId,
    WalletId,
)
from app.platform.http.openapi import ARCHIVED
from app.platform.http.paging import Paging, SequenceKey
from app.platform.http.responses import respond
from app.platform.ids import parse_transaction_id
from app.platform.problems import archived, not_found
from sharding.deadline import one_deadline

router = APIRouter(prefix="/v1", tags=["Balances and statements"])


async def _read_events(
    call: Call, wallet_id: UUID, query: Select[*tuple[Any, ...]]
) -> list[AnyRow]:
    rows = await call.read_shard(wallet_id, query)
    # An employer's own wallet is not served here.
    if not rows or rows[0].employer_id == wallet_id:
        await call.read_wallet(wallet_id, Kind.EMPLOYEE, Kind.STRAY_CARD)
    return rows


@router.get("/wallets/{wallet_id}/balances", responses=ARCHIVED)
async def get_balances(
    wallet_id: WalletId, call: AsCardholderOrAuditor, at: Instant | None = None
) -> Balances:
    """For the cardholder, and auditors. With `at`, the balances at that instant."""
    with one_deadline():
        wallet = await call.read_wallet(wallet_id, Kind.EMPLOYEE)
        program = await call.services.ledger.recent_program(wallet_id)
    version, balances = wallet.version, wallet.balances
    if at and at < wallet.updated_at:
        earlier = events_of(wallet_id).where(happened_by(at, wallet.updated_at))
        rows = await call.read_shard(wallet_id, earlier.order_by(events.sequence.desc()).limit(1))
        version, balances = (rows[0].sequence, rows[0].balances) if rows else (0, {})
        if not rows and (gone := await archived_part(call.services.database, wallet_id)):
            if at < gone.updated_at:
                raise archived()
            version, balances = gone.version, gone.balances
    return as_balances(wallet_id, version, balances, program.pocket_names)


@router.get("/wallets/{wallet_id}/spendable", response_model=Spendable)
async def get_spendable(
    wallet_id: WalletId,
    call: AsCardholderOrAuditor,
    mcc: Mcc,
    rail: Rail | None = None,
    merchant_id: MerchantId | None = None,
) -> Response:
    """For the cardholder, and auditors. What an active card could spend there now."""
    call.caller.must_own("wallet", wallet_id)
    command = Inquire(
        wallet_id=wallet_id, origin=call.origin, mcc=mcc, merchant_id=merchant_id, rail=rail
    )
    return respond(await call.services.ledger.submit(command))


@router.get("/wallets/{wallet_id}/statement", responses=ARCHIVED)
async def get_statement(
    wallet_id: WalletId,
    call: AsCardholderOrAuditor,
    paging: StatementPaging,
    pocket: Annotated[Pocket | None, Query(description="Count only this pocket's part.")] = None,
    movement: Annotated[MovementType | None, Query(alias="type", examples=["purchase"])] = None,
) -> History[StatementLine]:
    """For the cardholder, and auditors. What moved money, newest first."""
    query = paging.query(wallet_id).where(func.cardinality(events.leg_accounts) > 0)
    if pocket:
        own = [accounts.available(pocket), accounts.held(pocket), accounts.owed(pocket)]
        query = query.where(events.leg_accounts.overlap(own))
    if movement:
        query = query.where(events.type == movement.value)
    rows = await _read_events(call, wallet_id, query)
    return await paging.page(call.services.database, wallet_id, rows, lambda r: as_line(r, pocket))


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
    reference: Annotated[Reference | None, Query(description="Only those with this.")] = None,
    order: Literal["oldest", "newest"] = "oldest",
) -> History[Transaction]:
    """For the cardholder, and auditors. Everything that happened, declines too, oldest first."""
    newest = order == "newest"
    query = events_of(wallet_id).where(events.sequence > after)
    if last := paging.after(SequenceKey):
        query = query.where(events.sequence < last if newest else events.sequence > last)
    if event_type:
        query = query.where(events.type == event_type)
    if external_id:
        named = (events.external_id == external_id) | (events.original_external_id == external_id)
        query = query.where(named)
    if reference:
        query = query.where(func.jsonb_extract_path_text(events.details, "reference") == reference)
    query = query.order_by(events.sequence.desc() if newest else events.sequence)
    rows = await _read_events(call, wallet_id, query.limit(paging.limit + 1))
    page = paging.page(
        rows, lambda row: as_transaction(row, call.caller.role), lambda row: row.sequence
    )
    await with_metadata(call, wallet_id, page.data)
    gone = await archived_part(call.services.database, wallet_id)
    seen = after if newest else max(after, last or 0)
    if gone and seen < gone.version and not (newest and page.next_cursor):
        return History(**dict(page), archived_before=gone.before)
    return History(**dict(page))


@router.get("/transactions/{transaction_id}", responses=ARCHIVED)
async def get_transaction(
    transaction_id: TransactionId, call: AsCardholderOrAuditor
) -> Transaction:
    """For the cardholder, and auditors."""
    if key := parse_transaction_id(transaction_id):
        wallet_id, sequence = key
        query = events_of(wallet_id).where(events.sequence == sequence)
        if rows := await call.read_shard(wallet_id, query, "transaction"):
            await with_metadata(
                call, wallet_id, [found := as_transaction(rows[0], call.caller.role)]
            )
            return found
        raise await no_such_event(call.services.database, wallet_id, sequence)
    raise not_found("transaction")
