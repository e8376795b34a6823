from uuid import UUID

from fastapi import APIRouter, Response
from sqlalchemy import select

from app.books.corrections.rules import Adjust, already_reversed, insufficient_funds, not_reversible
from app.books.corrections.schemas import Adjustment, Correction, SuspenseItem, WalletInSuspense
from app.books.corrections.service import reverse_transaction
from app.ledger.calls import AsAdmin, AsAuditor
from app.ledger.commands import Request, fingerprint
from app.ledger.tables import AnyRow, wallets
from app.ledger.wallet import Kind
from app.platform.fields import Page, Posted, TransactionId, WalletId
from app.platform.http.openapi import idempotent
from app.platform.http.paging import Paging
from app.platform.http.responses import respond
from app.platform.ids import parse_transaction_id
from app.platform.problems import archived, not_found

router = APIRouter(prefix="/v1", tags=["Corrections"])


@router.post(
    "/transactions/{transaction_id}/reversal",
    status_code=201,
    response_model=Posted,
    responses=idempotent(already_reversed(), not_reversible(), archived(), insufficient_funds()),
)
async def create_reversal(
    transaction_id: TransactionId, body: Correction, call: AsAdmin
) -> Response:
    """Admin only. Undoes what is left of a transaction, once. Funding returns to the employer."""
    if not (key := parse_transaction_id(transaction_id)):
        raise not_found("transaction")
    return respond(await reverse_transaction(call.services, call.origin, *key, body))


@router.post(
    "/wallets/{wallet_id}/adjustments",
    status_code=201,
    response_model=Posted,
    responses=idempotent(insufficient_funds()),
)
async def create_adjustment(wallet_id: WalletId, body: Adjustment, call: AsAdmin) -> Response:
    """Admin only. Posts balanced legs. A leg on `suspense` clears what waits there."""
    request = Request("adjustment", body.external_id, fingerprint(body))
    command = Adjust(wallet_id=wallet_id, origin=call.origin, request=request, adjustment=body)
    return respond(await call.services.ledger.submit(command))


@router.get("/suspense")
async def list_suspense(call: AsAuditor, paging: Paging) -> Page[WalletInSuspense]:
    """For auditors. The wallets that have money waiting for review, in the order of their ids."""
    query = select(wallets).where(wallets.c.suspense.is_not(None)).order_by(wallets.c.wallet_id)
    if last := paging.after(UUID):
        query = query.where(wallets.c.wallet_id > last)
    rows = await call.read(query.limit(paging.limit + 1))
    return paging.page(rows, _in_suspense, lambda row: row.wallet_id)


def _in_suspense(row: AnyRow) -> WalletInSuspense:
    return WalletInSuspense(
        wallet_id=row.wallet_id,
        unknown_card=row.kind == Kind.STRAY_CARD,
        balance=sum(amount for _, amount in row.suspense),
        items=[SuspenseItem(external_id=name, amount=amount) for name, amount in row.suspense],
    )
