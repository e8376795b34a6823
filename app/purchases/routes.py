"""Card messages. All are lean routes: see `app.web.lean`."""

from contextlib import suppress

from fastapi import APIRouter, Response

from app.ledger.commands import Request, fingerprint
from app.ledger.ids import CARD
from app.ledger.wallet import Kind
from app.purchases.declines import DECLINES
from app.purchases.rules import Authorize, NoLongerStrayError
from app.purchases.schemas import Approval, Authorization
from app.web.calls import AsProcessor
from app.web.openapi import idempotent
from app.web.responses import respond

router = APIRouter(tags=["Card messages"])


@router.post(
    "/v1/authorizations",
    status_code=201,
    response_model=Approval,
    responses=idempotent(*DECLINES.values()),
)
async def authorize(body: Authorization, call: AsProcessor) -> Response:
    """For processors. Draws on the MCC's pockets in order, and takes the rest from `free`."""
    cards, ledger = call.services.cards, call.services.ledger
    card_ref = CARD.derive(body.card_token)
    entry = await cards.find(card_ref) or await cards.claim(card_ref, None)
    command = Authorize(
        wallet_id=card_ref,
        kind=Kind.STRAY_CARD,
        opens=True,
        origin=call.origin,
        request=Request("authorization", body.external_id, fingerprint(body)),
        card_ref=card_ref,
        message=body,
    )
    if entry.stray:
        # What was answered before the card had a wallet stays answered.
        with suppress(NoLongerStrayError):
            return respond(await ledger.submit(command))
        entry = await cards.claim(card_ref, None)
    assert entry.wallet_id
    command.wallet_id, command.kind, command.opens = entry.wallet_id, Kind.EMPLOYEE, False
    return respond(await ledger.submit(command))
