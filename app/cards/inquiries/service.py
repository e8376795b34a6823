from app.cards.ids import CARD
from app.cards.inquiries.rules import Inquire
from app.cards.inquiries.schemas import Inquiry
from app.cards.purchases.declines import DECLINED
from app.cards.registry.directory import card_directory
from app.ledger.commands import Origin
from app.ledger.services import Services
from app.platform.answers import Answer


async def inquire(services: Services, origin: Origin, inquiry: Inquiry) -> Answer:
    """It stores nothing, not even for an unknown card."""
    card_ref = CARD.derive(inquiry.card_token)
    entry = await card_directory(services).find(card_ref)
    if not entry or not entry.wallet_id:
        return DECLINED["unknown_card"]
    command = Inquire(
        wallet_id=entry.wallet_id,
        origin=origin,
        card_ref=card_ref,
        mcc=inquiry.mcc,
        merchant_id=inquiry.merchant_id,
        rail=inquiry.rail,
    )
    return await services.ledger.submit(command)
