from itertools import product

import pytest

from app.cards.registry.rules import changed
from app.ledger.wallet import CardStatus, Restriction
from app.platform.identity.callers import Role
from app.platform.problems import RefusedError

ROLES = [Role.CARDHOLDER, Role.EMPLOYER, Role.ADMIN]
STEPS = list(product(ROLES, [CardStatus.ACTIVE, CardStatus.BLOCKED]))
STARTS = {
    "active": (CardStatus.ACTIVE, set(), False),
    "inactive": (Restriction(inactive=True), set(), True),
    "blocked by an earlier release": (CardStatus.BLOCKED, {Role.ADMIN}, False),
}


@pytest.mark.parametrize("start", STARTS)
def test_every_order_of_blocks_leaves_the_card_as_a_list_of_all_blocks_would(start):
    for steps in product(STEPS, repeat=4):
        card, blocks, waits = STARTS[start]
        for role, wanted in steps:
            is_outranked = any(ROLES.index(other) > ROLES.index(role) for other in blocks)
            stays_inactive = waits and role == Role.EMPLOYER
            if wanted == CardStatus.BLOCKED:
                blocks = blocks | {role}
            elif is_outranked or (stays_inactive and not blocks):
                with pytest.raises(RefusedError) as refusal:
                    changed(card, wanted, role)
                assert refusal.value.problem.status == 403
                break
            else:
                blocks, waits = set(), stays_inactive
            card = changed(card, wanted, role)
            assert (card == CardStatus.ACTIVE) == (not blocks and not waits), steps


def test_a_cardholder_cannot_cancel():
    with pytest.raises(RefusedError, match="can't cancel"):
        changed(CardStatus.ACTIVE, CardStatus.CANCELLED, Role.CARDHOLDER)
