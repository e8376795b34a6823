"""Checks that each deposit's bank reference is still claimed."""

from collections.abc import AsyncIterator
from functools import partial

from sqlalchemy import text

from app.books.repair.discrepancies import Discrepancy
from app.books.repair.rules import REPAIR
from app.cards.purchases.rows import UNDONE
from app.employers.accounts.references import DEPOSIT, REFERENCE, Claim
from app.employers.accounts.service import claim_reference
from app.ledger.database import Database
from app.ledger.days.totals import LONG_SECONDS
from app.ledger.wallet import BOOKS_WALLET

# The deposits that are not reversed, and whose reference is not claimed for them.
_UNCLAIMED = text(f"""
    WITH deposits AS MATERIALIZED (
        SELECT position ->> 'reference' AS reference, wallet_id, external_id, fingerprint
        FROM wallets JOIN requests AS deposit USING (wallet_id)
        WHERE kind = 'employer' AND scope = '{DEPOSIT}' AND position IS NOT NULL AND NOT EXISTS (
            SELECT FROM requests WHERE wallet_id = deposit.wallet_id AND scope = '{UNDONE}'
                AND external_id = deposit.sequence::text)
    ), claims AS MATERIALIZED (
        SELECT external_id COLLATE "default" AS reference,
            (position ->> 'employer_id')::uuid AS wallet_id,
            (position ->> 'external_id') COLLATE "C" AS external_id,
            (position ->> 'fingerprint')::uuid AS fingerprint
        FROM requests WHERE wallet_id = '{BOOKS_WALLET}' AND scope = '{REFERENCE}'
    )
    TABLE deposits EXCEPT TABLE claims
""")


async def check_references(database: Database) -> AsyncIterator[Discrepancy]:
    for reference, *deposit in await database.run(_UNCLAIMED, LONG_SECONDS):
        claim = Claim(*deposit)
        yield Discrepancy(
            "reference_lost",
            claim.employer_id,
            f"The bank reference of the deposit {claim.external_id} is not claimed for it.",
            "Claims it again. If another deposit has it, an admin must reverse one of the two.",
            partial(claim_reference, origin=REPAIR, reference=reference, claim=claim),
        )
