from datetime import UTC, datetime
from typing import Annotated, Literal
from uuid import UUID

from fastapi import APIRouter, Query, Response
from sqlalchemy import select

from app.cards.statements.queries import as_balances
from app.employers.employees import service
from app.employers.employees.directory import cpf_taken
from app.employers.employees.schemas import (
    CachedBalances,
    NewWallet,
    Wallet,
    WalletCreated,
    as_wallet,
)
from app.employers.fields import Cpf
from app.events.cache import CacheEntry, balance_cache
from app.ledger.calls import AsAnyReader, AsCardholderOrAuditor, AsEmployer, AsEmployerOrAuditor
from app.ledger.queries import employees, employees_of
from app.ledger.tables import wallets
from app.ledger.wallet import Kind
from app.platform.fields import EmployerId, Page, WalletId
from app.platform.http.openapi import idempotent
from app.platform.http.paging import Paging
from app.platform.http.responses import respond
from app.platform.problems import not_found

router = APIRouter(prefix="/v1", tags=["Wallets"])


@router.post(
    "/wallets", status_code=201, response_model=WalletCreated, responses=idempotent(cpf_taken())
)
async def create_wallet(body: NewWallet, call: AsEmployer) -> Response:
    """For the employer. The `external_id` and the CPF are each unique among its wallets."""
    call.caller.must_own("employer", body.employer_id)
    return respond(await service.open_wallet(call.services, call.origin, body))


@router.get("/wallets/{wallet_id}")
async def get_wallet(wallet_id: WalletId, call: AsAnyReader) -> Wallet:
    """For the wallet's employer, the cardholder, and auditors."""
    # An employer may not read this row, which has the balances. So only one column is read.
    of_wallet = select(wallets.c.employer_id).where(wallets.c.wallet_id == wallet_id)
    found = await call.services.database.read_shard(wallet_id, wallet_id, of_wallet)
    if not (employer_id := found and found[0].employer_id):
        raise not_found("wallet")
    call.caller.must_own("wallet", wallet_id, employer_id)
    # Directory rows belong to the employer, so a cardholder's row is read as the employer.
    query = employees_of(employer_id).where(employees.wallet_id == wallet_id)
    rows = await call.services.database.read_shard(employer_id, employer_id, query)
    if not rows:
        raise not_found("wallet")
    return as_wallet(rows[0])


@router.get("/wallets/{wallet_id}/balances/cached")
async def get_cached_balances(
    wallet_id: WalletId,
    call: AsCardholderOrAuditor,
    min_version: Annotated[
        int, Query(ge=0, lt=10**18, description="The newest version you have seen.", examples=[0])
    ] = 0,
) -> CachedBalances:
    """For the cardholder, and auditors. From the cache, so also while the wallet's shard is down.

    The ledger answers if the cache is off, is down, or has nothing as new as `min_version`.
    """
    call.caller.must_own("wallet", wallet_id)
    cache, now = balance_cache(call.services), datetime.now(UTC)
    entry = await cache.find(wallet_id) if cache else None
    if entry and entry.version >= min_version:
        return as_cached_balances(wallet_id, entry, "cache", now)
    wallet = await call.read_wallet(wallet_id, Kind.EMPLOYEE)
    program = await call.services.ledger.recent_program(wallet_id)
    entry = CacheEntry(wallet.version, now, wallet.balances, program.pocket_names)
    if cache:
        await cache.offer(wallet_id, entry)
    return as_cached_balances(wallet_id, entry, "ledger", now)


def as_cached_balances(
    wallet_id: UUID, entry: CacheEntry, source: Literal["cache", "ledger"], now: datetime
) -> CachedBalances:
    return CachedBalances(
        **dict(as_balances(wallet_id, entry.version, entry.balances, entry.pocket_names)),
        source=source,
        as_of=entry.as_of,
        age_seconds=round(max(0, (now - entry.as_of).total_seconds()), 3),
    )


@router.get("/employers/{employer_id}/wallets")
async def list_wallets(
    employer_id: EmployerId,
    call: AsEmployerOrAuditor,
    paging: Paging,
    cpf: Annotated[Cpf | None, Query(description="Only the wallet with this CPF.")] = None,
) -> Page[Wallet]:
    """For the employer, and auditors. In the order of their ids."""
    query = employees_of(employer_id)
    if cpf:
        query = query.where(employees.cpf == cpf)
    if last := paging.after(UUID):
        query = query.where(employees.wallet_id > last)
    rows = await call.read(query.order_by(employees.wallet_id).limit(paging.limit + 1), employer_id)
    if not rows:
        await call.read_wallet(employer_id, Kind.EMPLOYER)
    return paging.page(rows, as_wallet, lambda row: row.wallet_id)
