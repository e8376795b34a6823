from bisect import bisect_left, bisect_right
from uuid import UUID

import pytest

from app.events.backoff import back_off
from app.ledger.sweep import IDS, IdRange, Sweep
from app.platform.ids import WALLET


@pytest.mark.parametrize("count", [0, 7, 50_000])
@pytest.mark.parametrize("relays", [1, 3])
def test_the_relays_rounds_meet_each_wallet_once_in_few_steps(count, relays):
    wallets = sorted([UUID(int=0), UUID(int=IDS - 1), *map(WALLET.derive, range(count))])
    met, steps = [], 0
    for rank in range(relays):
        share, sweep, goes_on = IdRange.of(rank, relays), Sweep(1_000), True
        while goes_on:
            low, high = sweep.next_step(share)
            found = wallets[bisect_left(wallets, low) : bisect_right(wallets, high)][:1_000]
            goes_on = sweep.advance(share, len(found), found[-1] if len(found) == 1_000 else None)
            met, steps = met + found, steps + 1
    assert met == wallets
    assert steps <= count / 800 + 5 * relays


def test_a_step_that_failed_is_tried_again_for_less():
    sweep = Sweep(1_000)
    (low, high), (again, less) = sweep.next_step(IdRange()), sweep.next_step(IdRange())
    assert low == again < less < high


def test_waits_start_under_a_second_and_grow_to_a_bound():
    waits = [back_off(failures, 60) for failures in (1, 2, 3, 10_000)]
    assert 0 < waits[0] < waits[1] < waits[2] <= 1
    assert 48 <= waits[3] <= 60
