from uuid import UUID

import msgspec

from app.cards.ids import CARD
from app.cards.registry.directory import card_directory
from app.cards.registry.holders import has_holders_cpf, is_funded
from app.cards.registry.rules import (
    IS_THE_CPF,
    MAX_CARDS,
    ChangeCard,
    CloseStray,
    ListCards,
    RegisterCard,
    ShowCard,
    WalletCards,
    card_taken,
    card_unusable,
    too_many_cards,
)
from app.cards.registry.schemas import NewCard
from app.ledger.commands import Origin
from app.ledger.services import Services
from app.ledger.wallet import CardStatus
from app.platform.answers import Answer
from app.platform.identity.callers import Caller, Role
from app.platform.problems import RefusedError, bad_field, not_found


async def register_card(
    services: Services, origin: Origin, caller: Caller, wallet_id: UUID, card: NewCard
) -> Answer:
    """Makes all its checks first, since a claim in the directory can't be undone."""
    card_ref, inactive = CARD.derive(card.card_token), False
    own = await list_cards(services, ListCards(wallet_id=wallet_id, origin=origin, caller=caller))
    if card_ref not in own.cards:
        if len(own.cards) >= MAX_CARDS:
            raise too_many_cards()
        if await has_holders_cpf(services, own.employer_id, wallet_id, card.card_token):
            raise bad_field("card_token", IS_THE_CPF)
        inactive = await starts_inactive(services, caller, own.employer_id, wallet_id)
    return await add_card(services, origin, caller, wallet_id, card_ref, inactive, card.label)


async def list_cards(services: Services, command: ListCards) -> WalletCards:
    return msgspec.json.decode((await services.ledger.submit(command)).body, type=WalletCards)


async def starts_inactive(
    services: Services, caller: Caller, employer_id: UUID, wallet_id: UUID
) -> bool:
    """Without this, an employer could add a card of its own and spend an employee's money."""
    return caller.role != Role.ADMIN and await is_funded(services, employer_id, wallet_id)


async def add_card(
    services: Services,
    origin: Origin,
    caller: Caller,
    wallet_id: UUID,
    card_ref: UUID,
    inactive: bool,
    label: dict[str, str] | None = None,
) -> Answer:
    """Each step can be repeated, so a repeat finishes what a crash left half done."""
    submit = services.ledger.submit
    entry = await card_directory(services).claim(card_ref, wallet_id, inactive)
    if entry.wallet_id != wallet_id:
        assert entry.wallet_id
        try:
            await submit(ListCards(wallet_id=entry.wallet_id, origin=origin, caller=caller))
        except RefusedError:
            raise card_unusable() from None
        raise card_taken()
    if entry.stray:
        await submit(CloseStray(wallet_id=card_ref, origin=origin, card_ref=card_ref))
    return await submit(
        RegisterCard(
            wallet_id=wallet_id,
            origin=origin,
            card_ref=card_ref,
            inactive=inactive,
            label=label,
        )
    )


async def show_card(services: Services, origin: Origin, caller: Caller, card_token: str) -> Answer:
    card_ref, wallet_id = await _find_card(services, card_token)
    return await services.ledger.submit(
        ShowCard(wallet_id=wallet_id, origin=origin, card_ref=card_ref, caller=caller)
    )


async def change_card(
    services: Services, origin: Origin, caller: Caller, card_token: str, status: CardStatus
) -> Answer:
    card_ref, wallet_id = await _find_card(services, card_token)
    return await services.ledger.submit(
        ChangeCard(
            wallet_id=wallet_id, origin=origin, card_ref=card_ref, caller=caller, status=status
        )
    )


async def _find_card(services: Services, id_or_token: str) -> tuple[UUID, UUID]:
    """An id comes first, so that nobody can hide a card by registering its id as a token."""
    for card_ref in filter(None, (CARD.parse(id_or_token), CARD.derive(id_or_token))):
        entry = await card_directory(services).find(card_ref)
        if entry and entry.wallet_id:
            return card_ref, entry.wallet_id
    raise not_found("card")
