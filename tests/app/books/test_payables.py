from tests.support.client import expect
from tests.support.deployment import eventually
from tests.support.tiers import citus_in_drills

SUMS = "SELECT account, payable FROM recent_payables ORDER BY account"


@citus_in_drills
def test_a_balance_counts_each_event_once_whatever_the_worker_has_summed(office):
    expect(office.set_program(fees={"settle_after_days": None}), 200)
    worker = office.worker()
    card = office.give(office.holder(), meal=10_000).card
    office.stop(worker)

    def let_the_worker_sum(**expected):
        office.clock.set(office.clock.now().replace(hour=office.clock.now().hour + 1))
        worker = office.worker()
        sums = [(f"merchant:{name}:payable", amount) for name, amount in expected.items()]
        eventually(lambda: office.database.rows(SUMS) == sums)
        office.stop(worker)

    expect(office.buy(card, 100, merchant_id="cafe", external_id="first"), 201)
    let_the_worker_sum(cafe=100)
    expect(office.buy(card, 7, merchant_id="shop"), 201)
    refund = {"merchant_id": "cafe", "amount": 30, "original_external_id": "first"}
    expect(office.send("refunds", card, **refund), 201)
    assert [office.payable(name) for name in ("cafe", "shop")] == [70, 7]
    let_the_worker_sum(cafe=70, shop=7)
    assert [office.payable(name) for name in ("cafe", "shop", "nobody")] == [70, 7, 0]

    # The sums are now of a day that is closed.
    office.clock.next_day()
    expect(office.buy(card, 5, merchant_id="cafe"), 201)
    office.bolso("close-day")
    assert [office.payable(name) for name in ("cafe", "shop")] == [75, 7]
    let_the_worker_sum(cafe=5)
    assert [office.payable(name) for name in ("cafe", "shop")] == [75, 7]

    # The events that they cover are not read again. A crash empties the tables.
    office.database.rows("UPDATE recent_payables SET payable = 6")
    assert office.payable("cafe") == 76
    office.database.rows("TRUNCATE recent_payables, recent_span")
    assert office.payable("cafe") == 75
