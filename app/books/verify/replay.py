"""Replays one wallet's events, checking each against those before it."""

from collections.abc import Iterable, Mapping
from datetime import UTC
from operator import attrgetter
from typing import Any, Literal, NamedTuple, Self
from uuid import UUID

import msgspec

from app.ledger import accounts
from app.ledger.events import NO_HASH, Event
from app.ledger.program import Program
from app.ledger.wallet import Wallet

# `bolso repair` fixes a transfer. `bolso rebuild` fixes the other parts, except those in
# BEYOND_REPAIR.
Part = Literal["history", "answer", "day", "wallet", "snapshot", "position", "totals", "transfer"]
BEYOND_REPAIR = ("history", "answer", "day")

_decode_events = msgspec.json.Decoder(list[Event]).decode
_decode_wallet = msgspec.json.Decoder(Wallet).decode


class Damage(NamedTuple):
    part: Part
    message: str
    wallet_id: UUID | None = None
    sequence: int | None = None


class BrokenHistoryError(Exception):
    def __init__(self, wallet_id: UUID, sequence: int, message: str) -> None:
        super().__init__(f"Event {sequence} of wallet {wallet_id} {message}. Run `bolso verify`.")
        self.damage = Damage("history", f"The event {message}.", wallet_id, sequence)


class WalletReplay:
    """`start` is a snapshot as JSON, or None to replay from the wallet's first event."""

    def __init__(self, wallet_id: UUID, start: str | None, programs: Mapping[int, Program]) -> None:
        self.wallet_id, self._programs = wallet_id, programs
        try:
            self.state = _decode_wallet(start) if start else None
        except msgspec.ValidationError as error:
            raise BrokenHistoryError(
                wallet_id, 0, f"has an unreadable snapshot ({error})"
            ) from None
        # While events' stored balances differ from their legs, the sequence at which that began.
        self._first_wrong_balances: int | None = None

    @classmethod
    def after_archive(cls, wallet_id: UUID, content: str, programs: Mapping[int, Program]) -> Self:
        """Starts from the archived state, after checking it against the archived legs' sums."""
        state, legs = msgspec.json.decode(content, type=tuple[msgspec.Raw, list[tuple[str, int]]])
        replay = cls(wallet_id, bytes(state).decode(), programs)
        if replay.state and replay.state.balances != accounts.after({}, dict(legs)):
            message = "is archived, and its snapshot differs from the archived legs"
            raise BrokenHistoryError(wallet_id, replay.version, message)
        return replay

    @property
    def version(self) -> int:
        return self.state.version if self.state else 0

    @property
    def _last_hash(self) -> str:
        return self.state.last_hash if self.state else NO_HASH

    def read(self, events_json: str) -> list[Event]:
        try:
            return sorted(_decode_events(events_json), key=attrgetter("sequence"))
        except msgspec.ValidationError as error:
            raise self._broken(f"or one soon after it can't be read ({error})") from None

    def apply(self, event: Event) -> None:
        if event.sequence > self.version + 1:
            raise self._broken("is missing")
        if event.sequence <= self.version:
            raise BrokenHistoryError(self.wallet_id, event.sequence, "is there twice")
        event.created_at = event.created_at.astimezone(UTC)
        if event.expires_at:
            event.expires_at = event.expires_at.astimezone(UTC)
        state, stored_hash = self.state or self._opened_by(event), event.hash
        if event.created_at < state.updated_at:
            raise self._broken("is older than the one before it")
        try:
            legs = dict(zip(event.leg_accounts, event.leg_amounts, strict=True))
            balances = accounts.after(state.balances, legs)
            state.apply(event, self._programs[event.program_version])
        except (LookupError, TypeError, ValueError):
            state.last_hash = ""
        if state.last_hash != stored_hash:
            raise BrokenHistoryError(self.wallet_id, event.sequence, "does not match its hash")
        if sum(event.leg_amounts):
            raise BrokenHistoryError(self.wallet_id, event.sequence, "has unbalanced legs")
        # The legs are trusted. An event that was decided from a damaged wallet has wrong balances.
        self._first_wrong_balances = (
            None if balances == event.balances else self._first_wrong_balances or event.sequence
        )
        state.balances, self.state = balances, state

    def compare(self, part: Literal["wallet", "snapshot"], stored: str | None) -> Damage | None:
        """Returns the damage if `stored` differs from the state replayed so far."""
        found: Wallet | None = None
        try:
            found = _decode_wallet(stored) if stored else None
            wrong = "is missing" if not found else ", ".join(_differences(found, self.state))
        except msgspec.ValidationError as error:
            wrong = f"can't be read ({error})"
        if found and found.version > self.version and found.last_hash != self._last_hash:
            raise self._broken(f"is missing, and the stored {part} has {found.version} events")
        if not wrong:
            return None
        message = f"The stored {part} " + (
            f"differs from its events in {wrong}" if found else wrong
        )
        return Damage(
            part, f"{message}.", self.wallet_id, self._first_wrong_balances or self.version
        )

    def _opened_by(self, event: Event) -> Wallet:
        kind: Any = (event.details or {}).get("wallet_kind")
        return Wallet(
            wallet_id=self.wallet_id,
            kind=kind,
            employer_id=event.employer_id,
            updated_at=event.created_at,
        )

    def _broken(self, message: str) -> BrokenHistoryError:
        return BrokenHistoryError(self.wallet_id, self.version + 1, message)


def _differences(found: Wallet, state: Wallet | None) -> Iterable[str]:
    if found == state:
        return ()
    return (f for f in Wallet.__struct_fields__ if getattr(found, f) != getattr(state, f, None))
