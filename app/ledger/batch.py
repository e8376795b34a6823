"""Decide: folds commands over the loaded state in memory, and collects the rows to commit."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import msgspec

from app.ledger import accounts
from app.ledger.commands import Answer, Command
from app.ledger.events import HASH_VERSION, Event, Fact
from app.ledger.program import Program
from app.ledger.wallet import Wallet
from app.problems import idempotency_conflict, not_found


class StoredRequest(msgspec.Struct):
    wallet_id: UUID
    scope: str
    external_id: str
    fingerprint: UUID
    sequence: int
    status: int
    body: str


class Loaded(msgspec.Struct):
    # The database's clock, so that ours need not be right.
    now: datetime
    wallets: list[Wallet]
    requests: list[StoredRequest]


class Batch:
    def __init__(self, loaded: Loaded, program: Program) -> None:
        self._now = loaded.now.astimezone(UTC)
        self._program = program
        self._wallets = {wallet.wallet_id: wallet for wallet in loaded.wallets}
        self._answered = {(r.wallet_id, r.scope, r.external_id): r for r in loaded.requests}
        for wallet in loaded.wallets:
            wallet.stored_version = wallet.version
        self.events: list[Event] = []
        self.requests: list[StoredRequest] = []
        self.attachments: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)

    @property
    def changed_wallets(self) -> list[Wallet]:
        return [w for w in self._wallets.values() if w.version != w.stored_version]

    def decide(self, command: Command) -> Answer:
        """The answer holds only once the command's wallet is committed."""
        wallet = self._wallet_of(command)
        request = command.request
        if request:
            key = (wallet.wallet_id, request.scope, request.external_id)
            if first := self._answered.get(key):
                if first.fingerprint != request.fingerprint:
                    raise idempotency_conflict()
                return Answer(first.status, first.body, replayed=True)

        # Time never goes backwards within a wallet, even after a move to a slower clock.
        now = self._now if self._now >= wallet.updated_at else wallet.updated_at.astimezone(UTC)
        answer, fact, attachments = command.decide(wallet, self._program, now)
        if fact is None:
            return answer

        event = self._event(command, wallet, fact, now)
        wallet.apply(event)
        self.events.append(event)
        if request:
            self._answered[key] = StoredRequest(
                wallet.wallet_id, *request, event.sequence, answer.status, answer.body
            )
            self.requests.append(self._answered[key])
        for table, rows in (attachments or {}).items():
            self.attachments[table] += rows
        return answer

    def _wallet_of(self, command: Command) -> Wallet:
        wallet = self._wallets.get(command.wallet_id)
        if wallet is None and command.opens:
            wallet = self._wallets[command.wallet_id] = Wallet(
                wallet_id=command.wallet_id,
                kind=command.kind,
                employer_id=command.employer_id,
                updated_at=self._now,
            )
        if wallet is None or wallet.kind != command.kind or not (wallet.version or command.opens):
            raise not_found(command.kind.thing)
        return wallet

    def _event(self, command: Command, wallet: Wallet, fact: Fact, now: datetime) -> Event:
        columns = msgspec.structs.asdict(fact)
        legs = {account: amount for account, amount in columns.pop("legs").items() if amount}
        if not wallet.version:
            columns["details"] = {**(fact.details or {}), "wallet_kind": wallet.kind}
        scope, external_id, fingerprint = command.request or (None, None, None)
        return Event(
            **columns,
            wallet_id=wallet.wallet_id,
            sequence=wallet.version + 1,
            created_at=now,
            employer_id=wallet.employer_id,
            program_version=self._program.version,
            hash_version=HASH_VERSION,
            actor=command.origin.actor,
            correlation_id=command.origin.correlation_id,
            scope=scope,
            external_id=external_id,
            fingerprint=fingerprint,
            balances=accounts.after(wallet.balances, legs),
            leg_accounts=list(legs),
            leg_amounts=list(legs.values()),
        )
