"""Finds the wallet that a card message belongs to, and submits it there."""

from app.ledger.commands import Answer, Origin, Request, Subject, fingerprint
from app.ledger.ids import CARD, EMPLOYER, WALLET
from app.ledger.wallet import Kind
from app.purchases.booking import PURCHASE
from app.purchases.rules import (
    Authorize,
    CardMessage,
    NeedsVerdictError,
    NoLongerStrayError,
    PostRefund,
)
from app.purchases.schemas import Message
from app.services import Services
from app.telemetry.decisions import decisions


async def send(
    services: Services, origin: Origin, rule: type[CardMessage], message: Message
) -> Answer:
    card_ref = CARD.derive(message.card_token)
    original = message.original_external_id
    belongs_to_none = rule is PostRefund and not original
    command = rule(
        wallet_id=card_ref,
        kind=Kind.STRAY_CARD,
        opens=True,
        origin=origin,
        request=Request(rule.scope, message.external_id, fingerprint(message)),
        subject=None if belongs_to_none else Subject(PURCHASE, original or message.external_id),
        card_ref=card_ref,
        message=message,
    )
    try:
        answer = await _submit(services, command)
    except Exception as error:
        decisions().failed(command, error)
        raise
    decisions().answered(command, answer)
    return answer


async def _submit(services: Services, command: CardMessage) -> Answer:
    cards, card_ref, origin = services.cards, command.card_ref, command.origin
    entry = await cards.find(card_ref) or await cards.claim(card_ref, None)
    if entry.stray:
        # What was answered before the card had a wallet stays answered.
        try:
            return await services.ledger.submit(command)
        except NoLongerStrayError:
            entry = await cards.claim(card_ref, None)
    assert entry.wallet_id
    command.wallet_id, command.kind, command.opens = entry.wallet_id, Kind.EMPLOYEE, False
    if not (services.scorer and isinstance(command, Authorize)):
        return await services.ledger.submit(command)

    # A first pass answers replays and declines, so the scorer hears only of what it can change.
    command.verdict = None
    try:
        return await services.ledger.submit(command)
    except NeedsVerdictError as need:
        question = {
            **command.message.model_dump(exclude={"card_token", "advice"}),
            "wallet_id": WALLET.format(command.wallet_id),
            "employer_id": need.employer_id and EMPLOYER.format(need.employer_id),
            "correlation_id": origin.correlation_id,
        }
    key = command.wallet_id, command.request
    command.verdict = await services.scorer.verdict(key, question, origin.traceparent)
    return await services.ledger.submit(command)
