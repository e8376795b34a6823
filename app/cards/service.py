from uuid import UUID

from app.cards.rules import ChangeCard, CheckNewCard, CloseStray, RegisterCard, ShowCard, card_taken
from app.identity.callers import Caller
from app.ledger.commands import Answer, Origin
from app.ledger.ids import CARD
from app.ledger.wallet import CardStatus
from app.problems import not_found
from app.services import Services


async def register_card(
    services: Services, origin: Origin, caller: Caller, wallet_id: UUID, card_token: str
) -> Answer:
    """Each step can be repeated, so a repeat finishes what a crash left half done."""
    submit, card_ref = services.ledger.submit, CARD.derive(card_token)
    await submit(CheckNewCard(wallet_id=wallet_id, origin=origin, card_ref=card_ref, caller=caller))
    entry = await services.cards.claim(card_ref, wallet_id)
    if entry.wallet_id != wallet_id:
        raise card_taken()
    if entry.stray:
        await submit(CloseStray(wallet_id=card_ref, origin=origin, card_ref=card_ref))
    return await submit(RegisterCard(wallet_id=wallet_id, origin=origin, card_ref=card_ref))


async def show_card(services: Services, origin: Origin, caller: Caller, card_token: str) -> Answer:
    card_ref = CARD.derive(card_token)
    wallet_id = await _wallet_of(services, card_ref)
    return await services.ledger.submit(
        ShowCard(wallet_id=wallet_id, origin=origin, card_ref=card_ref, caller=caller)
    )


async def change_card(
    services: Services, origin: Origin, caller: Caller, card_token: str, status: CardStatus
) -> Answer:
    card_ref = CARD.derive(card_token)
    wallet_id = await _wallet_of(services, card_ref)
    return await services.ledger.submit(
        ChangeCard(
            wallet_id=wallet_id, origin=origin, card_ref=card_ref, caller=caller, status=status
        )
    )


async def _wallet_of(services: Services, card_ref: UUID) -> UUID:
    entry = await services.cards.find(card_ref)
    if not entry or not entry.wallet_id:
        raise not_found("card")
    return entry.wallet_id
