"""One wallet on the real decide step, with no database. It answers as the test client does."""

from datetime import UTC, datetime
from types import SimpleNamespace
from uuid import UUID
from zoneinfo import ZoneInfo

import httpx
import msgspec

from app.books.corrections.rules import Adjust, Undo
from app.books.corrections.schemas import Adjustment
from app.books.verify.positions import ExpectedRequests
from app.books.verify.replay import WalletReplay
from app.cards.ids import CARD
from app.cards.purchases import follow_ups, schemas
from app.cards.purchases.follow_ups import ExpireHold, NeedsPaymentsError, Payments
from app.cards.purchases.position import PURCHASE
from app.cards.purchases.rows import NeedsEventError
from app.cards.purchases.rules import Authorize
from app.ledger.accounts import pocket_of
from app.ledger.batch import Batch, Loaded
from app.ledger.commands import WORKER, Command, Decision, Origin, PositionKey
from app.ledger.events import Fact, PastEvent
from app.ledger.program import Program, ProgramVersion
from app.ledger.requests import NotLoadedError
from app.ledger.wallet import Kind
from app.platform.answers import Answer
from app.platform.problems import RefusedError
from tests.support.client import books_of, with_usual_fields

WALLET = UUID(int=1)
RULES = {
    "authorizations": (Authorize, schemas.Authorization),
    "captures": (follow_ups.PostCapture, schemas.Capture),
    "reversals": (follow_ups.PostReversal, schemas.Reversal),
    "refunds": (follow_ups.PostRefund, schemas.Refund),
    "chargebacks": (follow_ups.PostChargeback, schemas.Chargeback),
}


def program_with(**rules):
    document = {
        "version": 1,
        "pockets": [{"pocket": name, "name": name} for name in ("meal", "food", "free")],
        "routes": {"5812": ["meal"], "5462": ["meal", "food"], "5411": ["food"]},
    }
    return Program(ProgramVersion.model_validate(document | rules), ZoneInfo("America/Sao_Paulo"))


class Happen(Command, kw_only=True):
    """Sets the scene with an event of the test's own."""

    kind: Kind = Kind.EMPLOYEE
    opens: bool = True
    origin: Origin = WORKER
    wallet_id: UUID = WALLET
    fact: Fact

    def decide(self, wallet, program, now, find):
        return Decision(Answer(200, "{}"), self.fact)


class Memory:
    def __init__(self, program=None, now=datetime(2027, 1, 5, 15, tzinfo=UTC), **pockets):
        self.program, self.events = program or program_with(), []
        self.holder = SimpleNamespace(card="card", wallet=WALLET)
        self._batch = Batch(Loaded(now, [], [], None), self.program)
        self._batch.events = self.events
        self.set_card("card", "active")
        self.give(self.holder, **pockets)

    @classmethod
    def of(cls, wallet, program, now, find):
        """Quicker, since no events lead up to the wallet."""
        memory = cls.__new__(cls)
        memory.program, memory._batch = program, Batch(Loaded(now, [wallet], [], None), program)
        memory.events = memory._batch.events
        return memory

    @property
    def wallet(self):
        return self._batch._wallets[WALLET.int]

    def set_time(self, now):
        """Begins a batch, with the rows whole as a load gives them, and not as briefs."""
        rows = list(self._batch._requests.values())
        self._batch = Batch(Loaded(now, [self.wallet], rows, None), self.program)
        self._batch.events = self.events

    def submit(self, command):
        """As the write path and the service do, it fetches what a rule asks for."""
        while True:
            try:
                return self._batch.decide(command)
            except NotLoadedError:
                continue
            except NeedsPaymentsError:
                command.payments = self._payments(command.message.merchant_id)
            except NeedsEventError as need:
                command.events = {
                    **(command.events or {}),
                    need.sequence: self._past(need.sequence),
                }
            except RefusedError as refusal:
                return Answer.refusing(refusal)

    def _past(self, sequence):
        return msgspec.convert(self.events[sequence - 1], PastEvent, from_attributes=True)

    def _payments(self, merchant_id):
        pockets = {}
        for event in self.events:
            for account, amount in zip(event.leg_accounts, event.leg_amounts, strict=True):
                if event.merchant_id == merchant_id and (pocket := pocket_of(account)):
                    pockets[pocket] = pockets.get(pocket, 0) + amount
        return Payments(self.wallet.version, pockets)

    def _respond(self, command):
        answer = self.submit(command)
        headers = {"Idempotent-Replayed": "true"} if answer.replayed else {}
        return httpx.Response(answer.status, text=answer.body, headers=headers)

    def set_card(self, card, status):
        details = {"card_status": status}
        fact = Fact(type="card_status_changed", card_ref=CARD.derive(card), details=details)
        return self._respond(Happen(fact=fact))

    def further_card(self, holder, number):
        if CARD.derive(number) not in self.wallet.cards:
            self.set_card(number, "active")
        return number

    def give(self, holder, **pockets):
        for pocket, amount in pockets.items():
            if amount:
                self.adjust(WALLET, "bank", f"pocket:{pocket}:available", amount)

    def adjust(self, wallet, debit, credit, amount):
        sides = (("debit", debit), ("credit", credit))
        legs = [{"account": account, "side": side, "amount": amount} for side, account in sides]
        adjustment = Adjustment(external_id="-", reason="test", legs=legs)
        return self._respond(Adjust(wallet_id=WALLET, origin=WORKER, adjustment=adjustment))

    def send(self, endpoint, card, processor=None, **fields):
        rule, model = RULES[endpoint]
        message = model(**with_usual_fields(endpoint, card, fields))
        command = rule.of(message, Origin(processor or "admin", "test"), is_admin=not processor)
        return self._respond(command.for_wallet(WALLET))

    def undo(self, sequence):
        mistake = self._past(sequence)
        return self._respond(Undo(wallet_id=WALLET, origin=WORKER, original=mistake, reason="test"))

    def expire_holds(self):
        for row in [row for row in self._batch._requests.values() if row.due_at]:
            key = PositionKey(PURCHASE, row.external_id)
            self.submit(ExpireHold(wallet_id=WALLET, kind=None, origin=WORKER, position_key=key))

    def books(self, wallet=WALLET):
        return books_of(
            leg for e in self.events for leg in zip(e.leg_accounts, e.leg_amounts, strict=True)
        )

    def damage(self):
        """What `bolso verify --deep` would find."""
        replay, requests = WalletReplay(WALLET, None, {1: self.program}), ExpectedRequests(WALLET)
        for event in replay.read(msgspec.json.encode(self.events)):
            replay.apply(event)
            requests.expect(event, self.program)
        rows = self._batch._requests.values()
        stored = [(r.scope, r.external_id, r.sequence, r.position, r.due_at) for r in rows]
        requests.match_stored(msgspec.json.encode(stored))
        differs = replay.compare("wallet", msgspec.json.encode(self.wallet))
        return [*filter(None, [differs]), *requests.damage()]
