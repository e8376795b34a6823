from tests.support.client import expect


def every_kind_of_event(api):
    """Needs a worker. Returns a cardholder who has had them, with R$ 50 held."""
    fraud = {"velocity": {"count": 100, "seconds": 600}}
    expect(api.set_program(fraud=fraud), 200)
    holder = api.holder(meal=30_000, free=10_000, food=7)
    card = holder.card
    expect(api.buy(card, 1_000, external_id="plain", merchant_name="Pão & Cia ☕"), 201)
    expect(api.buy(card, 31_000, external_id="split"), 201)
    expect(api.buy(card, 10**6), 422)
    expect(api.send("refunds", card, amount=32_000, original_external_id="split"), 201)
    expect(api.send("reversals", card, original_external_id="early"), 201)
    expect(api.send("chargebacks", card, amount=5, original_external_id="lost"), 201)
    expect(api.buy(card, 900, external_id="tip", capture=False), 201)
    expect(api.send("captures", card, amount=950, original_external_id="tip"), 201)
    expect(api.buy(card, 5_000, external_id="held", capture=False), 201)
    expect(api.send("captures", "unknown-card", amount=3), 201)
    expect(api.adjust(holder.wallet, "suspense", "pocket:free:available", 400), 201)
    lines = api.get(f"/v1/wallets/{holder.wallet}/statement", pocket="food").json()["data"]
    undo = f"/v1/transactions/{lines[0]['transaction_id']}/reversal"
    expect(api.post(undo, external_id="undo", reason="Wrong pocket"), 201)
    holder.undo = undo
    return holder
