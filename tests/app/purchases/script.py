"""Card messages in a line of text: `hold 100; capture 60 partly; reverse`.

A step is a verb, an amount, words for its options, and after `->` the response code that it must
get. All steps belong to one purchase, unless they say `alone`.
"""

from tests.support.client import new_id

VERBS = {
    "buy": ("authorizations", {}),
    "hold": ("authorizations", {"capture": False}),
    "increment": ("authorizations", {}),
    "advise": ("authorizations", {"advice": True}),
    "capture": ("captures", {}),
    "reverse": ("reversals", {}),
    "refund": ("refunds", {}),
    "chargeback": ("chargebacks", {}),
}
WORDS = {
    "partly": {"final": False},
    "partial": {"allow_partial": True},
    "held": {"capture": False},
    "bakery": {"mcc": "5462"},
    "market": {"mcc": "5411"},
    "cinema": {"mcc": "7832"},
    "elsewhere": {"merchant_id": "other"},
    # `first` begins the purchase, as `buy` and `hold` do. `alone` belongs to no purchase.
    "first": {},
    "alone": {},
}


def message(step, purchase):
    """The endpoint, and the fields."""
    verb, *words = step.split()
    endpoint, fields = VERBS[verb]
    fields = {**fields, "external_id": new_id()}
    for word in words:
        fields |= {"amount": int(word)} if word.isdigit() else WORDS[word]
    if "alone" not in words:
        begins = verb in ("buy", "hold") or "first" in words
        fields["external_id" if begins else "original_external_id"] = purchase
    return endpoint, fields


def play(api, holder, script, purchase=None):
    """Returns the answers to the messages."""
    purchase, answers = purchase or new_id(), []
    for line in script.split(";"):
        step, _, code = (part.strip() for part in line.partition("->"))
        if step in ("blocked", "cancelled", "active"):
            assert api.set_card(holder.card, step).is_success
        elif step.startswith("fund"):
            _, amount, pocket = step.split()
            api.give(holder, **{pocket: int(amount)})
        else:
            endpoint, fields = message(step, purchase)
            answer = api.send(endpoint, holder.card, **fields)
            answers.append(answer.json())
            assert answers[-1].get("response_code", "00") == (code or "00"), (line, answer.text)
            assert answer.status_code == (201 if code in ("", "10") else 422), (line, answer.text)
    return answers


def parse_books(text):
    return {name: int(amount) for name, amount in (pair.split("=") for pair in text.split())}
