"""Purchases that a released version stored take every follow-up of this one."""

from tests.app.cards.purchases.script import parse, play
from tests.app.cards.purchases.test_lifecycle import START, expected
from tests.support.client import expect, new_id

# Before the upgrade, after it, and the accounts that then differ from the start.
ACROSS = [
    ("buy 40", "capture 44; refund 5 -> posted; chargeback 5; reverse", "meal=66 shop=34"),
    ("buy 120", "increment 5; reverse 30", "meal=5 shop=95"),
    ("buy 40 by:a", "buy 40 by:b -> repeat; advise 40 first -> repeat", "meal=60 shop=40"),
    ("buy 40 by:a", "refund 40 by:b on:2 -> posted", ""),
    ("hold 90; capture 30 partly", "increment 20; capture 70", "meal=0 shop=100"),
    ("hold 10; capture 10", "increment 90; capture 5 partly", "meal=0 meal:held=85 shop=15"),
    ("hold 30; increment 10 #b", "reverse @b -> posted; reverse @b", "meal=70 meal:held=30"),
    ("hold 30; increment 10 #b; reverse @b", "reverse @b -> posted", "meal=70 meal:held=30"),
    ("hold 30; increment 200 #b -> 51", "reverse @b -> no_effect", "meal=70 meal:held=30"),
    ("buy 50; increment 300 #b -> 51", "capture 80 @b", "meal=20 shop=80"),
    ("hold 40; capture 40 #c", "refund 15 @c -> posted", "meal=75 shop=25"),
    ("hold 30; reverse @b", "increment 10 #b -> 12", "meal=70 meal:held=30"),
    ("hold 30; increment 10 #b; advise 40 held", "reverse @b", "meal=70 meal:held=30"),
    ("hold 40; advise 55 #v", "reverse @v", "meal=60 meal:held=40"),
    ("buy 40; advise 50; advise 60 #v", "reverse @v", "meal=50 shop=50"),
    ("hold 30; capture 25 #c", "reverse @c", "meal=70 meal:held=30"),
    ("capture 40 first", "reverse 15; advise 55", "meal=60 shop=40"),
    ("buy 9; capture 40 first #x", "reverse @x:capture", "meal=91 shop=9"),
    ("buy 120; refund 30 #r; fund 70 meal", "reverse @r", "meal=70 free=30 shop=120"),
    ("buy 30; chargeback 30 #k", "reverse @k", "meal=70 shop=30"),
    ("chargeback 15 #k; buy 40", "reverse @k", "meal=60 shop=40"),
    ("chargeback 15", "buy 40", "meal=75 shop=25"),
    ("refund 15 #r", "reverse 5 @r; buy 40", "meal=70 shop=30"),
    ("buy 40; refund 50 alone #r", "reverse @r", "meal=60 shop=40"),
    ("buy 40; refund 40 alone; refund 9 #r", "reverse @r", ""),
    ("buy 40; refund 10 alone", "refund 40 alone -> suspense", "shop=-10 suspense=10"),
    ("reverse", "buy 40 -> 12", ""),
    ("buy 0", "reverse -> no_effect", ""),
]


def undo(api, transaction):
    path = f"/v1/transactions/{transaction}/reversal"
    return api.post(path, external_id=new_id(), reason="Ticket 7")


def test_they_replay_and_take_every_follow_up(upgrade):
    api, stored = upgrade.serve_old(), []
    employer = api.employer()
    holders = [api.give(api.holder(employer), **START) for _ in range(len(ACROSS) + 1)]
    for holder, (before, _, _) in zip(holders, ACROSS, strict=False):
        for step in (step.partition("->")[0] for step in before.split("; ")):
            if step.startswith("fund"):
                play(api, holder, step)
                continue
            endpoint, fields, processor, _ = parse(step, "p")
            request = endpoint, holder.card, processor
            stored.append((request, fields, api.send(*request, **fields)))
    corrected = holders[-1]
    script = "buy 40; refund 9 #r; refund 5 alone #s; refund 3; buy 7 alone"
    sale, *refunds, other = (a["transaction_id"] for a in play(api, corrected, script, "p"))
    for transaction in refunds[:2]:
        expect(undo(api, transaction), 201)

    api = upgrade.finish()
    upgrade.verify()
    for holder, (before, after, changes) in zip(holders, ACROSS, strict=False):
        play(api, holder, after, "p")
        assert api.books(holder.wallet) == expected(changes), (before, after)
    for request, fields, first in stored:
        again = api.send(*request, **fields)
        assert (again.status_code, again.content) == (first.status_code, first.content)

    # What an admin reversed stays reversed, and the rest can still be.
    play(api, corrected, "reverse @r -> no_effect; reverse @s -> no_effect")
    statuses = [undo(api, transaction).status_code for transaction in (*refunds, sale, other)]
    assert statuses == [409, 409, 201, 201, 201]
    assert api.books(corrected.wallet) == START
    upgrade.verify()
