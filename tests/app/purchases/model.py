"""A wallet as coins that are moved one at a time. It knows only messages in their natural order."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

ROUTES = {"": ["meal", "free"], "bakery": ["meal", "food", "free"], "cinema": ["free"]}


@dataclass
class Purchase:
    # Each coin is the name of the pocket that it came from.
    held: list = field(default_factory=list)
    paid: list = field(default_factory=list)
    captured: int = 0


class Model:
    def __init__(self, **pockets):
        self.books = Counter(pockets)
        self.purchases = defaultdict(Purchase)
        self.paid_out = Counter()
        self.blocked = False

    def totals(self):
        held = Counter(f"{coin}:held" for p in self.purchases.values() for coin in p.held)
        return {name: amount for name, amount in {**self.books, **held}.items() if amount}

    def put(self, pocket):
        if self.books[f"{pocket}:owed"]:
            self.books[f"{pocket}:owed"] -= 1
        else:
            self.books[pocket] += 1

    def take(self, route):
        pocket = next((pocket for pocket in route if self.books[pocket]), None)
        self.books[pocket or f"{route[0]}:owed"] += -1 if pocket else 1
        return pocket or route[0]

    def pay(self, purchase, coin):
        purchase.paid.append(coin)
        self.paid_out[coin] += 1
        self.books["shop"] += 1

    def give_back(self, coin):
        self.books["shop"] -= 1
        if coin and self.paid_out[coin]:
            self.paid_out[coin] -= 1
            self.put(coin)
        else:
            self.books["suspense"] += 1

    def authorize(self, purchase, hold, route, count):
        for _ in range(count):
            if hold:
                purchase.held.append(self.take(route))
            else:
                self.pay(purchase, self.take(route))

    def undo(self, purchase, hold, count):
        for _ in range(count):
            if purchase.held:
                self.put(purchase.held.pop())
            elif not hold and len(purchase.paid) > purchase.captured:
                self.give_back(purchase.paid.pop())

    def apply(self, name, step):
        """Returns the response code."""
        verb, *words = step.split()
        amount = next((int(word) for word in words if word.isdigit()), 1_000)
        route = ROUTES[next((word for word in words if word in ROUTES), "")]
        purchase, hold = self.purchases[name], name.startswith("hold")
        if verb in ("blocked", "active"):
            self.blocked = verb == "blocked"
        elif verb == "fund":
            for _ in range(amount):
                self.put(words[-1])
        elif verb in ("buy", "hold", "increment"):
            money = sum(self.books[pocket] for pocket in route)
            if self.blocked:
                return "62"
            if amount > money and not (money and "partial" in words):
                return "51"
            self.authorize(purchase, hold, route, min(amount, money))
            return "10" if amount > money else ""
        elif verb == "advise":
            more = amount - len(purchase.held + purchase.paid)
            self.authorize(purchase, hold, route, more)
            self.undo(purchase, hold, -more)
        elif verb == "capture":
            purchase.captured += amount
            while len(purchase.paid) < purchase.captured:
                self.pay(purchase, purchase.held.pop(0) if purchase.held else self.take(route))
            if "partly" not in words:
                self.undo(purchase, True, len(purchase.held))
        elif verb == "reverse":
            self.undo(purchase, hold, amount)
        else:
            for _ in range(amount):
                if "alone" in words:
                    self.give_back(route[0])
                else:
                    self.give_back(purchase.paid.pop() if purchase.paid else None)
        return ""
