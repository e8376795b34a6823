"""What a released version stored still works after the upgrade.

Each story stores something with the old release, and after its `yield` goes on with this code.
They share one upgrade, since starting an old release is slow.
"""

import pytest

from tests.app.cards.purchases.script import parse, play
from tests.app.cards.purchases.test_lifecycle import START, expected
from tests.app.employers.employees.test_pseudonyms import CPF, person, unkeyed
from tests.support.client import Holder, expect, new_id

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


def purchases(api):
    """They get their first answers again, and take every follow-up."""
    stored = []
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

    api = yield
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


def wallets_and_blocks(api):
    """A wallet keeps the id that it got before ids had a key, and a block stays."""
    holder = api.give(api.holder(), meal=10)
    employer = api.deployment.token("employer", employer_id=holder.employer)
    expect(api.set_card(holder.card, "blocked", employer), 200)
    people = [person(holder.employer, cpf) for cpf in (CPF, "11144477735")]
    first = [api.post("/v1/wallets", **one).text for one in people]
    # As a failover can: the wallet stays, and its row in the directory is gone.
    api.database.rows("DELETE FROM employee_directory WHERE cpf = '11144477735'")

    api = yield
    again = [api.post("/v1/wallets", **one) for one in people]
    assert [(a.text, a.headers["Idempotent-Replayed"]) for a in again] == [
        (f, "true") for f in first
    ]
    expect(api.post("/v1/wallets", **people[0] | {"cpf": "12345678909"}), 409)
    file = f"cpf;name;staff number\n12345678909;Other;{CPF}"
    expect(api.upload(holder.employer, file, "wallets", dry_run=True), 400)
    file = f"cpf;name;card_token\n{CPF};Titular;tok-old"
    assert expect(api.upload(holder.employer, file, "wallets"), 200)["existing"] == 1
    assert api.get("/v1/cards/tok-old").json()["wallet_id"] == unkeyed(holder.employer, CPF)
    new = expect(api.post("/v1/wallets", **person(holder.employer, "12345678909")), 201)["id"]
    assert new != unkeyed(holder.employer, "12345678909")
    api.fund(Holder(holder.employer, new, "", ""), meal=1)

    expect(api.set_card(holder.card, "active", employer), 403)
    expect(api.set_card(holder.card, "active"), 200)
    added = api.post(f"/v1/wallets/{holder.wallet}/cards", employer, card_token="tok-new")
    assert expect(added, 201)["status"] == "inactive"


def terms_and_orders(api):
    """A release filled an employer's terms in with nulls, and took those for no limit."""
    holder = api.holder(api.employer(1_000))
    terms = {holder.employer: {"limits": {"day_count": 5}}}
    stored = expect(api.set_program(limits={"purchase_amount": 50}, employers=terms), 200)
    assert stored["employers"][holder.employer]["limits"]["purchase_amount"] is None

    def orders(api):
        file = f"CPF;meal;food\n{holder.cpf};2;3\n"
        items = [{"wallet_id": holder.wallet, "pocket": "free", "amount": 500}]
        return [
            expect(api.upload(holder.employer, file, external_id="file"), 202),
            expect(api.order(holder.employer, items, "json"), 202),
            expect(api.order(holder.employer, items, "declined"), 422),
        ]

    answers = orders(api)
    api.completed(holder.employer, answers[0]["id"])
    expect(api.buy(holder.card, 60), 201)

    api = yield
    assert orders(api) == answers
    assert expect(api.buy(holder.card, 60), 422)["code"] == "amount_limit_exceeded"
    expect(api.buy(holder.card, 50), 201)
    api.completed(holder.employer, answers[1]["id"])
    expect(api.set_program(limits={}), 200)


def finish(story, api):
    with pytest.raises(StopIteration):
        story.send(api)


@pytest.mark.drill
def test_what_a_release_stored_still_works(upgrade):
    old = upgrade.serve_old()
    # The terms limit everyone's purchases, so they begin last and end first.
    stories = [story(old) for story in (purchases, wallets_and_blocks, terms_and_orders)]
    for story in stories:
        next(story)

    api = upgrade.finish()
    finish(stories.pop(), api)
    finish(stories.pop(), api)
    upgrade.verify()
    finish(stories.pop(), api)
    upgrade.verify()
