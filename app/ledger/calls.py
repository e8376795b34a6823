"""What an endpoint knows about the call it serves, and which roles may make it."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Any
from uuid import UUID

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from sqlalchemy import Executable, Select, select

from app.ledger.commands import Origin
from app.ledger.database import QUERY_SECONDS, Tenant
from app.ledger.services import Services
from app.ledger.tables import AnyRow, wallets
from app.ledger.wallet import Kind
from app.platform.cpfs import without_cpfs
from app.platform.identity.callers import Caller, Role
from app.platform.problems import forbidden, not_found, unavailable

# A report may take long, and must leave connections for other reads.
_reports = asyncio.Semaphore(3)

# Only tells OpenAPI: the gateway has checked the token before any route runs.
_bearer = HTTPBearer(bearerFormat="JWT", auto_error=False)


def origin_of(caller: Caller, correlation_id: str, trace: str | None, services: Services) -> Origin:
    """Events keep it for good, and many issuers of tokens name a person by their CPF."""
    if caller.role is Role.PROCESSOR:
        return Origin(caller.sub, correlation_id, trace)
    return Origin(services.pseudonyms.conceal(caller.sub), without_cpfs(correlation_id), trace)


@dataclass(slots=True)
class Call:
    caller: Caller
    origin: Origin
    services: Services

    async def read(self, query: Executable, seconds: float = QUERY_SECONDS) -> list[AnyRow]:
        """The database hides other tenants' rows, even from a query that forgets to."""
        tenant: Tenant = self.caller.own_wallet or "all"
        return list(await self.services.database.read(tenant, query, seconds))

    async def report(self, query: Executable) -> list[AnyRow]:
        """For a query that reads every shard."""
        try:
            await asyncio.wait_for(_reports.acquire(), QUERY_SECONDS)
        except TimeoutError:
            raise unavailable("Too many reports are running.") from None
        try:
            return list(await self.services.database.report(self.caller.own_wallet or "all", query))
        finally:
            _reports.release()

    async def read_shard(
        self, wallet_id: UUID, query: Select[*tuple[Any, ...]], thing: str = "wallet"
    ) -> list[AnyRow]:
        """For a query about one wallet, which the caller must own."""
        self.caller.must_own(thing, wallet_id)
        tenant: Tenant = self.caller.own_wallet or "all"
        return await self.services.database.read_shard(tenant, wallet_id, query)

    async def read_wallet(self, wallet_id: UUID, *kinds: Kind) -> AnyRow:
        query = select(wallets).where(wallets.c.wallet_id == wallet_id)
        rows = await self.read_shard(wallet_id, query, kinds[0].thing)
        if not rows or rows[0].kind not in kinds:
            raise not_found(kinds[0].thing)
        return rows[0]


class Allow:
    """A dependency that lets these roles through, and an admin always."""

    def __init__(self, *roles: Role) -> None:
        self.roles = (Role.ADMIN, *roles)

    def check(self, call: Call) -> Call:
        if call.caller.role not in self.roles:
            raise forbidden(f"This needs one of these roles: {', '.join(self.roles)}.")
        return call

    async def __call__(self, request: Request, _: Annotated[object, Depends(_bearer)]) -> Call:
        return self.check(request.state.call)


AsAdmin = Annotated[Call, Depends(Allow())]
AsAuditor = Annotated[Call, Depends(Allow(Role.AUDITOR))]
AsProcessor = Annotated[Call, Depends(Allow(Role.PROCESSOR))]
AsEmployer = Annotated[Call, Depends(Allow(Role.EMPLOYER))]
AsEmployerOrAuditor = Annotated[Call, Depends(Allow(Role.EMPLOYER, Role.AUDITOR))]
AsEmployerOrCardholder = Annotated[Call, Depends(Allow(Role.EMPLOYER, Role.CARDHOLDER))]
AsCardholderOrAuditor = Annotated[Call, Depends(Allow(Role.CARDHOLDER, Role.AUDITOR))]
AsAnyReader = Annotated[Call, Depends(Allow(Role.EMPLOYER, Role.CARDHOLDER, Role.AUDITOR))]
