"""A bank's reference pays only one deposit, of any employer.

The deposit first claims its reference in the books' wallet, and is then booked in its employer's.
A claim passes to another deposit only if the first can never count. That state is final, so the
two wallets need no common transaction.
"""

from datetime import datetime
from uuid import UUID

import msgspec

from app.cards.purchases.rows import UNDONE
from app.ledger.commands import DONE, Command, Decision
from app.ledger.events import Fact
from app.ledger.positions import with_position
from app.ledger.program import Program
from app.ledger.requests import FindRow
from app.ledger.wallet import BOOKS_WALLET, Kind, Wallet
from app.platform.ids import EMPLOYER
from app.platform.problems import RefusedError, bad_field

# The scopes of deposits, and of the claims in the books' wallet.
DEPOSIT, REFERENCE = "deposit", "bank_reference"


class Paid(msgspec.Struct):
    """The position of a deposit that has a reference."""

    reference: str


class Claim(msgspec.Struct):
    employer_id: UUID
    external_id: str
    fingerprint: UUID


class ClaimedError(Exception):
    """Another deposit has the reference. If `RequireVoid` accepts that one, claim it again."""

    def __init__(self, claim: Claim) -> None:
        self.claim = claim


def normal_form(reference: str) -> str:
    """People copy a reference with spaces in it, and in either letter case."""
    if not (normal := "".join(reference.split()).casefold()):
        raise bad_field("bank_reference", "is blank")
    return normal


def reference_taken(employer: str, deposit: str, is_booked: bool = True) -> RefusedError:
    state = "" if is_booked else " It is not booked yet: send it again to finish it."
    detail = f"The deposit {deposit} of {employer} has this bank reference.{state}"
    return RefusedError(409, "reference_taken", detail)


class ClaimReference(Command, kw_only=True):
    """Its `position_key` names the reference, in its normal form."""

    wallet_id: UUID = BOOKS_WALLET
    kind: Kind = Kind.BOOKS
    opens: bool = True
    claim: Claim
    # A claim that was found to be void.
    replaces: Claim | None = None

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        stored = self.stored_position(find)
        current = msgspec.json.decode(stored, type=Claim) if stored else None
        if current == self.claim:
            return Decision(DONE)
        if current and current != self.replaces:
            raise ClaimedError(current)
        return with_position(DONE, Fact(type="reference_claimed"), self.position_key, self.claim)


class RequireVoid(Command, kw_only=True):
    """Refused unless the claim's deposit was reversed, or another one has used up its id."""

    kind: Kind = Kind.EMPLOYER
    claim: Claim

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        claim = self.claim
        row = find(DEPOSIT, claim.external_id)
        if row and (row.fingerprint != claim.fingerprint or find(UNDONE, str(row.sequence))):
            return Decision(DONE)
        raise reference_taken(EMPLOYER.format(claim.employer_id), claim.external_id, bool(row))
