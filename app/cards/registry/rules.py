from contextlib import suppress
from datetime import datetime
from typing import Any, ClassVar
from uuid import UUID

import msgspec

from app.cards.registry.schemas import Card, ShownStatus
from app.ledger.commands import DONE, Command, Decision, NewPosition
from app.ledger.events import Fact
from app.ledger.program import Program
from app.ledger.requests import FindRow, position_in
from app.ledger.wallet import CardState, CardStatus, Kind, Restriction, Wallet
from app.platform.answers import Answer
from app.platform.identity.callers import Caller, Role
from app.platform.problems import RefusedError, forbidden, not_found

# Every purchase reads all of its wallet's cards, cancelled ones too.
MAX_CARDS = 200
# The scope of the rows that keep cards' labels. In the wallet's row, each purchase would read them.
LABEL = "card_label"
# All that an employer is told about a card that is not its own.
UNUSABLE = "can't be used"
IS_THE_CPF = "has the cardholder's CPF, which its hash in the events would give away"

# A role lifts its own blocks, and those of the roles before it.
_AUTHORITY: list[str] = [Role.CARDHOLDER, Role.EMPLOYER, Role.ADMIN]


def card_taken() -> RefusedError:
    return RefusedError(409, "card_taken", "Another wallet has this card.")


def card_unusable() -> RefusedError:
    return RefusedError(409, "card_unusable", f"This card {UNUSABLE}.")


def too_many_cards() -> RefusedError:
    return RefusedError(409, "too_many_cards", f"A wallet may have at most {MAX_CARDS} cards.")


def card_is_cancelled() -> RefusedError:
    return RefusedError(409, "card_cancelled", "A cancelled card stays cancelled.")


def changed(card: CardState, wanted: CardStatus, role: Role) -> CardState:
    """The card after this role has asked for this status. It keeps only the strongest block."""
    if wanted == CardStatus.CANCELLED:
        if role == Role.CARDHOLDER:
            raise forbidden("A cardholder can't cancel a card.")
        return wanted
    if card == CardStatus.CANCELLED:
        raise card_is_cancelled()
    blocked_by, inactive = msgspec.structs.astuple(_restriction_of(card))
    strongest = max(blocked_by or role, role, key=_AUTHORITY.index)
    if wanted == CardStatus.BLOCKED:
        return card if strongest == blocked_by else Restriction(role, inactive)
    if strongest != role:
        raise forbidden(f"This card's block can't be lifted by the {role}.")
    if not inactive or role != Role.EMPLOYER:
        return CardStatus.ACTIVE
    if not blocked_by:
        raise forbidden("Only the cardholder or an admin can activate this card.")
    return Restriction(inactive=True)


def _restriction_of(card: CardState) -> Restriction:
    if isinstance(card, Restriction):
        return card
    # A block from before roles were recorded counts as the issuer's.
    return Restriction(Role.ADMIN if card == CardStatus.BLOCKED else None)


def _status_of(card: CardState) -> ShownStatus:
    if isinstance(card, Restriction):
        return ShownStatus.BLOCKED if card.blocked_by else ShownStatus.INACTIVE
    return ShownStatus(card)


def as_card(wallet_id: UUID, card_ref: UUID, card: CardState, label: dict[str, Any]) -> Card:
    return Card(wallet_id=wallet_id, status=_status_of(card), id=card_ref, **label)


class WalletCards(msgspec.Struct):
    employer_id: UUID
    cards: set[UUID]


class ListCards(Command, kw_only=True):
    """Answers with `WalletCards`, if the caller owns the wallet."""

    only_reads: ClassVar[bool] = True
    kind: Kind = Kind.EMPLOYEE
    caller: Caller

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        self.caller.must_own("wallet", wallet.wallet_id, wallet.employer_id)
        assert wallet.employer_id
        listed = WalletCards(wallet.employer_id, set(wallet.cards))
        return Decision(Answer(200, msgspec.json.encode(listed).decode()))


class CardCommand(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYEE
    card_ref: UUID

    def keys_to_look_up(self, assume_new: bool) -> list[tuple[str, str]]:
        return [(LABEL, str(self.card_ref))]

    def _stored_label(self, find: FindRow) -> dict[str, str]:
        stored = position_in(find(LABEL, str(self.card_ref)))
        return msgspec.json.decode(stored, type=dict[str, str]) if stored else {}

    def _shown(self, status: int, card: CardState, label: dict[str, str]) -> Answer:
        return Answer(status, as_card(self.wallet_id, self.card_ref, card, label).model_dump_json())

    def _set(self, event_type: str, card: CardState) -> Fact:
        details = msgspec.to_builtins(card) if isinstance(card, Restriction) else {}
        details["card_status"] = _status_of(card).value
        return Fact(type=event_type, card_ref=self.card_ref, details=details)


class RegisterCard(CardCommand, kw_only=True):
    """For a card that the wallet has already, it changes only the label."""

    inactive: bool
    label: dict[str, str] | None = None

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        known, stored = wallet.cards.get(self.card_ref), self._stored_label(find)
        card = known or (Restriction(inactive=True) if self.inactive else CardStatus.ACTIVE)
        label = stored | (self.label or {})
        answer = self._shown(201, card, label)
        fact = None if known else self._set("card_registered", card)
        if label == stored:
            return Decision(answer, fact)
        fact, name = fact or Fact(type="card_labelled", card_ref=self.card_ref), str(self.card_ref)
        fact.details = (fact.details or {}) | {"positions": [[LABEL, name, label, None]]}
        return Decision(
            answer, fact, positions=[NewPosition(LABEL, name, msgspec.json.encode(label), None)]
        )


class CloseStray(CardCommand, kw_only=True):
    """From now on the stray's wallet only repeats old answers, and passes new messages on."""

    kind: Kind = Kind.STRAY_CARD
    opens: bool = True

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        closed = self.card_ref in wallet.cards
        return Decision(DONE, None if closed else self._set("card_registered", CardStatus.ACTIVE))


class OwnCardCommand(CardCommand, kw_only=True):
    caller: Caller

    def _card(self, wallet: Wallet) -> CardState:
        self.caller.must_own("card", wallet.wallet_id, wallet.employer_id)
        if self.card_ref not in wallet.cards:
            raise not_found("card")
        return wallet.cards[self.card_ref]


class ShowCard(OwnCardCommand):
    """Not a query: row-level security hides from an employer the row that has the balances."""

    only_reads: ClassVar[bool] = True

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        return Decision(self._shown(200, self._card(wallet), self._stored_label(find)))


class ChangeCard(OwnCardCommand, kw_only=True):
    status: CardStatus

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        old = self._card(wallet)
        # Someone in HR may be this card's holder too, and may then do what either role may.
        *first_roles, last = self.caller.must_own("card", wallet.wallet_id, wallet.employer_id)
        for role in first_roles:
            with suppress(RefusedError):
                return self._change(old, role, find)
        return self._change(old, last, find)

    def _change(self, old: CardState, role: Role, find: FindRow) -> Decision:
        new = changed(old, self.status, role)
        fact = None if new == old else self._set("card_status_changed", new)
        return Decision(self._shown(200, new, self._stored_label(find)), fact)
