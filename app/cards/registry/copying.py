"""The worker's job: copies beside their wallets the cards that an earlier release registered."""

import time

from sqlalchemy import func, select

from app.ledger.services import Services
from app.ledger.sweep import IdRange, Sweep

CARDS_PER_STEP = 10_000
STEP_SECONDS = 60
# Later rounds only mend a registration that was cut short before its copy.
ROUND_EVERY_SECONDS = 3600


class CardCopier:
    def __init__(self) -> None:
        self._sweep = Sweep(CARDS_PER_STEP)
        self._next_round = 0.0

    async def copy_cards(self, services: Services) -> bool:
        """Returns whether this stretch of the directory had any."""
        if time.monotonic() < self._next_round:
            return False
        step = func.copy_missing_cards(*self._sweep.next_step(IdRange()))
        [((cards, copied),)] = await services.database.run(select(step), STEP_SECONDS)
        if not self._sweep.advance(IdRange(), cards):
            self._next_round = time.monotonic() + ROUND_EVERY_SECONDS
        return bool(copied)
