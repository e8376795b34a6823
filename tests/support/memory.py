"""One wallet on the real decide step, with no database. It answers as the test client does."""

from datetime import UTC, datetime, timedelta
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
from app.cards.purchases.follow_ups import ExpireHold, NeedsPaymentsError, Payments
from app.cards.purchases.position import PURCHASE
from app.cards.purchases.rows import NeedsEventError
from app.cards.registry.rules import ChangeCard, RegisterCard
from app.employers.accounts.rules import Deposit, OpenEmployer
from app.employers.accounts.schemas import NewDeposit, NewEmployer
from app.employers.employees.rules import OpenWallet
from app.ledger.accounts import PREFUNDED, pocket_of
from app.ledger.batch import Batch, Loaded
from app.ledger.commands import WORKER, Origin, PositionKey
from app.ledger.events import PastEvent
from app.ledger.program import Program, ProgramVersion
from app.ledger.requests import NotLoadedError
from app.ledger.wallet import CardStatus
from app.platform.answers import Answer
from app.platform.identity.callers import Caller, Role
from app.platform.problems import RefusedError
from tests.support.card_messages import KINDS, with_usual_fields
from tests.support.client import books_of, expect, legs_between

WALLET_ID, EMPLOYER_ID = UUID(int=1), UUID(int=2)
NOW = datetime(2027, 1, 5, 15, tzinfo=UTC)


def program_with(**rules):
    document = {
        "version": 1,
        "pockets": [{"pocket": name, "name": name} for name in ("meal", "food", "free")],
        "routes": {"5812": ["meal"], "5462": ["meal", "food"], "5411": ["food"]},
    }
    return Program(ProgramVersion.model_validate(document | rules), ZoneInfo("America/Sao_Paulo"))


def caller(role, employer_id=EMPLOYER_ID, wallet_id=WALLET_ID):
    return Caller(role, (Role(role),), 0, frozenset([employer_id]), frozenset([wallet_id]))


class MemoryWallet:
    """A wallet of any kind. Unless `state` is given, the first command has to open it."""

    def __init__(self, program=None, now=NOW, wallet_id=WALLET_ID, state=None):
        self.program, self.now, self.wallet_id = program or program_with(), now, wallet_id
        self.events, self._programs = [], {self.program.version: self.program}
        self.holder = SimpleNamespace(card="card", wallet=wallet_id)
        self._begin_batch([state] if state else [], [])

    def _begin_batch(self, wallets, rows):
        self.batch = Batch(Loaded(self.now, wallets, rows, None), self.program)
        self.batch.events = self.events

    @property
    def wallet(self):
        return self.batch._wallets[self.wallet_id.int]

    @property
    def rows(self):
        """Those of `requests`. Each is whole, as a load gives it, and never a compact row."""
        return list(self.batch._requests.values())

    def set_time(self, now):
        self.now = now
        self._begin_batch([self.wallet], self.rows)

    def set_program(self, **rules):
        """A new version, with these rules in place of all earlier changes."""
        self.program = program_with(version=self.program.version + 1, **rules)
        self._programs[self.program.version] = self.program
        self.set_time(self.now)

    def wait(self, seconds):
        """Lets time pass, and then releases the expired holds as the worker does."""
        self.set_time(self.now + timedelta(seconds=seconds))
        for row in self.rows:
            if row.scope == PURCHASE and row.due_at and row.due_at <= self.now:
                self.expire(row.external_id)

    def expire(self, purchase):
        key = PositionKey(PURCHASE, purchase)
        self.submit(
            ExpireHold(wallet_id=self.wallet_id, kind=None, origin=WORKER, position_key=key)
        )

    def submit(self, command):
        """As the write path and the service do, it fetches what a rule asks for."""
        while True:
            try:
                return self.batch.decide(command)
            except NotLoadedError:
                continue
            except NeedsPaymentsError:
                command.payments = self._payments(command.message.merchant_id)
            except NeedsEventError as need:
                past = self._past(need.sequence)
                command.events = {**(command.events or {}), need.sequence: past}
            except RefusedError as refusal:
                return Answer.refusing(refusal)

    def _past(self, sequence):
        return msgspec.convert(self.events[sequence - 1], PastEvent, from_attributes=True)

    def _payments(self, merchant_id):
        pockets = {}
        for event in self.events:
            for account, amount in legs_of(event).items():
                is_sale = event.merchant_id == merchant_id and "is_credit" not in (
                    event.details or ()
                )
                if is_sale and (pocket := pocket_of(account)):
                    pockets[pocket] = pockets.get(pocket, 0) + amount
        return Payments(self.wallet.version, pockets)

    def respond(self, command):
        answer = self.submit(command)
        headers = {"Idempotent-Replayed": "true"} if answer.replayed else {}
        return httpx.Response(answer.status, text=answer.body, headers=headers)

    def run(self, command_class, **fields):
        """Any feature's command, addressed to this wallet."""
        return self.respond(command_class(wallet_id=self.wallet_id, origin=WORKER, **fields))

    def command_for(self, endpoint, card, processor=None, **fields):
        """A card message, from that processor or else from an admin."""
        kind = KINDS[endpoint]
        message = kind.schema(**with_usual_fields(endpoint, card, fields))
        command = kind.command.of(message, Origin(processor or "admin", "test"), not processor)
        is_stray = command.wallet_id == self.wallet_id
        return command if is_stray else command.for_wallet(self.wallet_id)

    def send(self, endpoint, card, processor=None, **fields):
        return self.respond(self.command_for(endpoint, card, processor, **fields))

    def set_card(self, card, status, by=None):
        fields = {"card_ref": CARD.derive(card), "status": CardStatus(status)}
        return self.run(ChangeCard, caller=by or caller("admin"), **fields)

    def register(self, card, inactive=False, **label):
        return self.run(RegisterCard, card_ref=CARD.derive(card), inactive=inactive, label=label)

    def further_card(self, holder, number):
        self.register(number)
        return number

    def give(self, holder, **pockets):
        for pocket, amount in pockets.items():
            if amount:
                expect(self.adjust("bank", f"pocket:{pocket}:available", amount), 201)

    def adjust(self, debit, credit, amount, **more):
        body = {"external_id": "-", "reason": "test", "legs": legs_between(debit, credit, amount)}
        return self.run(Adjust, adjustment=Adjustment(**body | more))

    def undo(self, event):
        """An admin's reversal."""
        return self.run(Undo, original=self._past(event.sequence), reason="test")

    def last(self, event_type):
        return [event for event in self.events if event.type == event_type][-1]

    def books(self):
        return books_of(leg for event in self.events for leg in legs_of(event).items())

    def suspense(self):
        return dict(self.wallet.suspense or ())

    def damage(self):
        """What `bolso verify --deep` would find."""
        replay, requests = (
            WalletReplay(self.wallet_id, None, self._programs),
            ExpectedRequests(self.wallet_id),
        )
        for event in replay.read(msgspec.json.encode(self.events)):
            replay.apply(event)
            requests.expect(event, self._programs[event.program_version])
        stored = [(r.scope, r.external_id, r.sequence, r.position, r.due_at) for r in self.rows]
        requests.match_stored(msgspec.json.encode(stored))
        # The table has no column for the version that a batch loaded.
        wallet = msgspec.structs.replace(self.wallet, stored_version=0)
        differs = replay.compare("wallet", msgspec.json.encode(wallet))
        return [*filter(None, [differs]), *requests.damage()]


class Memory(MemoryWallet):
    """An employee's wallet, with the active card `card` and these centavos in its pockets."""

    def __init__(self, program=None, now=NOW, **pockets):
        super().__init__(program, now)
        self.run(OpenWallet, employer_id=EMPLOYER_ID)
        self.register("card")
        self.give(self.holder, **pockets)


class MemoryEmployer(MemoryWallet):
    def __init__(self, prefunded=0):
        super().__init__(wallet_id=EMPLOYER_ID)
        employer = NewEmployer(external_id="-", name="Exemplo Ltda", cnpj="11222333000181")
        self.run(OpenEmployer, employer_id=EMPLOYER_ID, employer=employer)
        if prefunded:
            self.deposit(prefunded)

    def deposit(self, amount):
        expect(self.run(Deposit, money=NewDeposit(external_id="-", amount=amount)), 201)

    @property
    def available(self):
        return self.wallet.balance(PREFUNDED)


def legs_of(event):
    """By account. A debit is positive."""
    return dict(zip(event.leg_accounts, event.leg_amounts, strict=True))
