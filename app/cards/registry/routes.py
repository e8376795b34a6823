from uuid import UUID

from fastapi import APIRouter, Response

from app.cards.ids import CardToken
from app.cards.registry import service
from app.cards.registry.queries import cards_of
from app.cards.registry.rules import card_is_cancelled, card_taken, card_unusable, too_many_cards
from app.cards.registry.schemas import Card, CardChange, NewCard
from app.ledger.calls import AsAnyReader, AsEmployer, AsEmployerOrCardholder
from app.platform.fields import Page, WalletId
from app.platform.http.openapi import refusals
from app.platform.http.paging import Paging
from app.platform.http.responses import respond

router = APIRouter(prefix="/v1", tags=["Cards"])


@router.post(
    "/wallets/{wallet_id}/cards",
    status_code=201,
    response_model=Card,
    responses=refusals(card_taken(), card_unusable(), too_many_cards()),
)
async def register_card(wallet_id: WalletId, body: NewCard, call: AsEmployer) -> Response:
    """For the wallet's employer. Registering a card again leaves its status as it is, and stores
    the `last_four` or `kind` that you send.

    A card that an employer adds is `inactive` if the wallet has been funded, or is in an order.
    """
    return respond(
        await service.register_card(call.services, call.origin, call.caller, wallet_id, body)
    )


@router.get("/wallets/{wallet_id}/cards")
async def list_cards(wallet_id: WalletId, call: AsAnyReader, paging: Paging) -> Page[Card]:
    """For the wallet's employer, the cardholder, and auditors. Cancelled cards are listed too."""
    last = paging.after(UUID)
    cards = [card for card in await cards_of(call, wallet_id) if not last or card.id > last]
    return paging.page(cards, lambda card: card, lambda card: card.id)


@router.get("/cards/{card_token:path}", response_model=Card)
async def get_card(card_token: CardToken, call: AsAnyReader) -> Response:
    """For the wallet's employer, the cardholder, and auditors. Takes a card's token or its id."""
    return respond(await service.show_card(call.services, call.origin, call.caller, card_token))


@router.patch(
    "/cards/{card_token:path}", response_model=Card, responses=refusals(card_is_cancelled())
)
async def change_card(
    card_token: CardToken, body: CardChange, call: AsEmployerOrCardholder
) -> Response:
    """For the wallet's employer, and the cardholder. It holds from the next request on.

    Only the role that set a block, or a higher one, lifts it: cardholder, employer, admin.
    An employer can't activate an `inactive` card, and a cardholder can't cancel.
    """
    return respond(
        await service.change_card(call.services, call.origin, call.caller, card_token, body.status)
    )
