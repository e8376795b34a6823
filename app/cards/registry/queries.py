from uuid import UUID

import msgspec
from sqlalchemy import func, select

from app.cards.registry.rules import LABEL, as_card
from app.cards.registry.schemas import Card
from app.ledger.calls import Call
from app.ledger.tables import requests, wallets
from app.ledger.wallet import CardState, Kind
from app.platform.problems import not_found


async def cards_of(call: Call, wallet_id: UUID) -> list[Card]:
    """In the order of their ids. It reads as the writer, since an employer may see neither row."""
    labels = select(func.json_object_agg(requests.c.external_id, requests.c.position)).where(
        requests.c.wallet_id == wallet_id, requests.c.scope == LABEL
    )
    query = select(
        wallets.c.employer_id, wallets.c.cards, labels.scalar_subquery().label("labels")
    ).where(wallets.c.wallet_id == wallet_id, wallets.c.kind == Kind.EMPLOYEE.value)
    for row in await call.services.database.read_shard(None, wallet_id, query):
        call.caller.must_own("wallet", wallet_id, row.employer_id)
        states, labelled = msgspec.convert(row.cards, dict[UUID, CardState]), row.labels or {}
        return [as_card(wallet_id, r, states[r], labelled.get(str(r), {})) for r in sorted(states)]
    raise not_found("wallet")
