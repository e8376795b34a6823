from contextlib import suppress
from uuid import UUID

import msgspec
from sqlalchemy import select

from app.books.corrections.rules import NoteReturn, TakeBackFunding, Undo, UndoArchived
from app.books.corrections.schemas import Correction
from app.cards.purchases.rows import UNDONE
from app.ledger.commands import WORKER, Origin, PositionKey, Request, fingerprint
from app.ledger.due import work_on_due
from app.ledger.events import PastEvent
from app.ledger.queries import events, events_of, no_such_event
from app.ledger.services import Services
from app.ledger.tables import AnyRow, wallets
from app.platform.answers import Answer
from app.platform.ids import transaction_id
from app.platform.problems import RefusedError
from sharding.batching import UnavailableError


async def reverse_transaction(
    services: Services, origin: Origin, wallet_id: UUID, sequence: int, correction: Correction
) -> Answer:
    content = fingerprint({"sequence": sequence, "reason": correction.reason})
    request = Request("correction", correction.external_id, content)
    try:
        event = await _event(services, wallet_id, sequence)
    except RefusedError as refusal:
        if refusal.problem.status == 404:
            raise
        return await services.ledger.submit(
            UndoArchived(wallet_id=wallet_id, origin=origin, request=request)
        )
    original = msgspec.convert(event._asdict(), PastEvent)
    answer = await services.ledger.submit(
        Undo(
            wallet_id=wallet_id,
            origin=origin,
            request=request,
            original=original,
            reason=correction.reason,
        )
    )
    if original.type == "funding" and answer.status == 201:
        # The worker finishes it otherwise.
        with suppress(UnavailableError):
            await _return_funding(services, origin, event)
    return answer


async def return_reversed_funding(services: Services) -> bool:
    """The worker's job: finishes what a crash left between the two wallets."""

    async def finish(wallet_id: UUID, key: PositionKey) -> None:
        funding = await _event(services, wallet_id, int(key.external_id))
        await _return_funding(services, WORKER, funding)

    return await work_on_due(services.database, UNDONE, finish)


async def _return_funding(services: Services, origin: Origin, funding: AnyRow) -> None:
    once = Request("return", transaction_id(funding.wallet_id, funding.sequence), fingerprint({}))
    [account] = [name for name in funding.leg_accounts if name.startswith("in_transit:")]
    latest = select(wallets.c.updated_at).where(wallets.c.wallet_id == funding.wallet_id)
    [(reversed_by,)] = await services.database.read_shard("all", funding.wallet_id, latest)
    await services.database.await_standby(funding.wallet_id)
    await services.ledger.submit(
        TakeBackFunding(
            wallet_id=funding.employer_id,
            origin=origin,
            request=once,
            not_before=reversed_by,
            account=account,
            amount=funding.amount,
        )
    )
    await services.ledger.submit(
        NoteReturn(
            wallet_id=funding.wallet_id,
            origin=origin,
            request=once,
            position_key=PositionKey(UNDONE, str(funding.sequence)),
            sequence=funding.sequence,
        )
    )


async def _event(services: Services, wallet_id: UUID, sequence: int) -> AnyRow:
    query = events_of(wallet_id).where(events.sequence == sequence)
    for row in await services.database.read_shard(wallet_id, wallet_id, query):
        return row
    raise await no_such_event(services.database, wallet_id, sequence)
