"""Random card messages in random orders, with repeats, on the real decide step and on the model.

A seed gives one sequence. Two processors use the same ids, each on its own card of one wallet.
To run more than the tests do: python -m tests.app.cards.purchases.simulation FIRST_SEED COUNT
"""

import sys
from collections import Counter
from copy import copy
from functools import cache
from random import Random

import msgspec

from app.cards.ids import CARD
from app.ledger.commands import Origin
from app.ledger.program import DAY_SECONDS
from app.ledger.wallet import Wallet
from tests.app.cards.purchases.model import Model, Sale
from tests.support import card_messages
from tests.support.memory import NOW, WALLET_ID, MemoryWallet, program_with

PROGRAM = program_with()
CARDS = {CARD.derive(f"card-{number}"): "active" for number in (0, 1)}
ROUTES = {"5812": ["meal", "free"], "7832": ["free"]}
FOLLOW_UPS = ["increment", "increment", "advice", "capture", "capture", "refund", "chargeback"]
KINDS = [*FOLLOW_UPS, "alone", *["reversal"] * 5]
# By the kind of a message, the type that a reversal names it by.
TYPES = {"lone": "capture", "alone": "refund", "first": "authorization", "advice": "authorization"}
ACCOUNTS = {"merchant:shop:payable": "shop", "merchant:other:payable": "other"}
ACCOUNTS |= {"suspense": "suspense", "unmatched_chargebacks": "nobody"}

_decode = msgspec.json.Decoder(dict).decode


@cache
def command_for(sender, mcc, merchant, name, kind, amount, flag, option, advice):
    """Remembered, since building a request costs as much as deciding it."""
    fields = {"external_id": name, "card_token": f"card-{sender}", "amount": amount}
    if kind not in ("first", "lone", "alone"):
        fields["original_external_id"] = "first"
    if kind not in ("reversal", "chargeback"):
        fields |= {"mcc": mcc, "merchant_id": merchant}
    if kind in ("first", "increment", "advice"):
        endpoint = "authorizations"
        fields |= {"capture": not flag, "allow_partial": option, "advice": advice}
    elif kind == "reversal":
        endpoint, fields["original_external_id"], fields["original_type"] = (
            "reversals",
            flag,
            option,
        )
    elif kind in ("capture", "lone"):
        endpoint, fields["final"] = "captures", flag
        fields["external_id"] = "first" if kind == "lone" else name
    else:
        endpoint = "chargebacks" if kind == "chargeback" else "refunds"
    schema, command = card_messages.KINDS[endpoint]
    origin = Origin(f"processor-{sender}", "test")
    return command.of(schema(**fields), origin, is_admin=False).for_wallet(WALLET_ID)


def story(chance, sender, length):
    """The messages of one purchase, each as the arguments of `command_for`."""
    mcc, merchant = "5812" if chance() < 0.8 else "7832", "shop" if chance() < 0.7 else "other"
    holds, begins = chance() < 0.6, "lone" if chance() < 0.1 else "first"
    kinds = [begins] + [KINDS[int(chance() * len(KINDS))] for _ in range(length)]
    names = [begins] + [f"m{number}" for number in range(length)]
    targets = [pair for pair in zip(names, kinds, strict=True) if pair[1] != "reversal"]
    for name, kind in zip(names, kinds, strict=True):
        amount, flag, option, advice = 1 + int(chance() * 8), False, False, False
        if kind == "reversal":
            flag, of = targets[int(chance() * len(targets))]
            option = TYPES.get(of, of) if chance() < 0.3 else None
            flag, amount = "first" if of == "lone" else flag, amount if chance() < 0.4 else None
        elif kind in ("capture", "lone"):
            flag = chance() < 0.6
        elif kind in ("first", "increment", "advice"):
            flag, option = holds if chance() < 0.85 else not holds, chance() < 0.2
            advice = kind == "advice" or (kind == "first" and chance() < 0.1)
        yield sender, mcc, merchant, name, kind, amount, flag, option, advice


def steps_of(random):
    chance = random.random
    stories = [list(story(chance, 0, 1 + int(chance() ** 2 * 7)))]
    if chance() < 0.25:
        stories.append(list(story(chance, 1, int(chance() * 3))))
    steps = [message for messages in stories for message in messages]
    if chance() < 0.3:
        steps.append(steps[int(chance() * len(steps))])
    if chance() < 0.6:
        random.shuffle(steps)
    while chance() < 0.25:
        other = ("expire", "expire", "block", "fund")[int(chance() * 4)]
        steps.insert(int(chance() * len(steps)), other)
    return [Sale(ROUTES[messages[0][1]], messages[0][2]) for messages in stories], steps


def predict(model, sender, _mcc, _merchant, name, kind, amount, flag, option, advice):
    """The response code, the approved amount and the outcome, each None where there is none."""
    sale = model.sales[sender]
    if kind == "reversal":
        named = "lone" if (flag, option) == ("first", "capture") else flag
        return None, None, model.reverse(sale, named, amount, bool(option))
    if kind not in ("first", "increment", "advice"):
        return None, None, model.follow_up(sale, name, kind, amount, flag and kind == "capture")
    code, approved, outcome = model.authorize(sale, name, kind, amount, flag, advice, option)
    return code, approved, outcome if advice or kind == "increment" else None


def simulate(seed, seen):
    random = Random(seed)
    funds = {"meal": int(random.random() * 16), "free": int(random.random() * 12)}
    sales, steps = steps_of(random)
    model, answers, shared, counted = Model(funds, sales), {}, Counter(), 0
    wallet = Wallet(wallet_id=WALLET_ID, kind="employee", updated_at=NOW, version=1)
    wallet.cards = dict(CARDS)
    wallet.balances = {pocket: amount for pocket, amount in funds.items() if amount}
    memory = MemoryWallet(PROGRAM, state=wallet)

    for number, step in enumerate(steps):
        if step == "expire":
            memory.wait(8 * DAY_SECONDS)
            model.let_holds_expire()
        elif step == "block":
            model.blocked = not model.blocked
            wallet.cards = dict.fromkeys(CARDS, "blocked" if model.blocked else "active")
        elif step == "fund":
            memory.give(None, meal=5)
            model.fund("meal", 5)
        elif first := answers.get(step):
            # An approval may come again as an advice.
            again = (*step[:-1], True) if step[4] == "first" and first.status == 201 else step
            answer = memory.submit(copy(command_for(*again)))
            assert (answer.body, answer.replayed) == (first.body, True), (seed, number, steps)
            seen["repeat"] += 1
        else:
            answer = answers[step] = memory.submit(copy(command_for(*step)))
            body = _decode(answer.body)
            found = body.get("response_code"), body.get("approved_amount"), body.get("outcome")
            wanted = predict(model, *step)
            assert found == wanted, (seed, number, steps, funds, found, wanted)
            seen[step[4], found[0], found[2]] += 1

        for event in memory.events[counted:]:
            assert not sum(event.leg_amounts), (seed, number, steps)
            for account, debit in zip(event.leg_accounts, event.leg_amounts, strict=True):
                if account in ACCOUNTS:
                    shared[ACCOUNTS[account]] -= debit
        counted = len(memory.events)
        books = {name: amount for name, amount in shared.items() if amount}
        for name, amount in wallet.balances.items():
            pocket, _, part = name.partition(":")
            # A pocket never has both money and debt.
            assert amount > 0, (seed, number, steps)
            assert part != "owed" or pocket not in wallet.balances, (seed, number, steps)
            books[pocket if part == "owed" else name] = -amount if part == "owed" else amount
        assert books == model.books, (seed, number, steps, funds, books, model.books)


def run(first_seed, count):
    """Returns how often each kind of message got each answer."""
    seen = Counter()
    for seed in range(first_seed, first_seed + count):
        simulate(seed, seen)
    return seen


if __name__ == "__main__":
    print(f"No difference in {run(*map(int, sys.argv[1:])).total():,} messages.")
