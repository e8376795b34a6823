import time
from datetime import datetime, timedelta
from functools import partial

from tests.app.cards.purchases.script import play
from tests.support.client import at_once, every_row, expect
from tests.support.deployment import eventually


def events(api, holder, kind):
    return list(every_row(api, f"/v1/wallets/{holder.wallet}/events", type=kind))


def test_a_hold_lasts_as_long_as_its_mcc_says(issuer):
    expect(issuer.set_program(hold_seconds_by_mcc={"5462": 1}), 200)
    holder = issuer.give(issuer.holder(), meal=100)
    play(issuer, holder, "hold 10 alone; hold 40 bakery; capture 15 bakery partly", "p")
    lasts = [
        datetime.fromisoformat(hold["expires_at"]) - datetime.fromisoformat(hold["created_at"])
        for hold in events(issuer, holder, "hold")
    ]
    assert lasts == [timedelta(days=7), timedelta(seconds=1)]
    eventually(lambda: events(issuer, holder, "expiry"))
    assert issuer.books(holder.wallet) == {"meal": 75, "meal:held": 10, "shop": 15}

    # An increment holds only its own amount, and a capture still posts.
    play(issuer, holder, "increment 5", "p")
    assert issuer.books(holder.wallet) == {"meal": 70, "meal:held": 15, "shop": 15}
    play(issuer, holder, "capture 3 partly", "p")
    assert issuer.books(holder.wallet) == {"meal": 70, "meal:held": 12, "shop": 18}
    play(issuer, holder, "capture 27", "p")
    assert issuer.books(holder.wallet) == {"meal": 45, "meal:held": 10, "shop": 45}


def test_an_expired_hold_gives_back_its_share_of_the_limits(issuer):
    expect(issuer.set_program(hold_seconds=1, limits={"day_amount": 40, "day_count": 1}), 200)
    holder = issuer.give(issuer.holder(), meal=100)
    play(issuer, holder, "hold 40")
    eventually(lambda: events(issuer, holder, "expiry"))
    play(issuer, holder, "buy 40")


def test_workers_and_captures_race_and_each_hold_is_released_once(issuer):
    expect(issuer.set_program(hold_seconds=1), 200)
    second_worker = issuer.deployment.start("worker")
    holder = issuer.give(issuer.holder(), meal=1_000)

    def purchase(number):
        play(issuer, holder, "hold 10", f"p{number}")
        if number % 4:
            time.sleep(0.5 + number / 16)
            play(issuer, holder, "capture 7", f"p{number}")

    at_once([partial(purchase, number) for number in range(48)])
    eventually(lambda: not issuer.balances(holder, "held"))
    second_worker.terminate()
    assert issuer.books(holder.wallet) == {"meal": 1_000 - 36 * 7, "shop": 36 * 7}
    expired = [event["original_external_id"] for event in events(issuer, holder, "expiry")]
    assert len(expired) == len(set(expired)) >= 12
