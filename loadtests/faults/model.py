"""A model of a wallet, which moves one centavo (a "coin") at a time.

It shares no code with the service. It takes the steps of `loadtests.faults.steps`. It knows
only messages in their natural order, and a reversal that overtakes its authorization.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

ROUTES = {"": ["meal", "free"], "bakery": ["meal", "food", "free"], "cinema": ["free"]}


@dataclass(slots=True)
class Purchase:
    # Each coin is the name of the pocket that it came from.
    held: list[str] = field(default_factory=list)
    paid: list[str] = field(default_factory=list)
    captured: int = 0
    abandoned: bool = False


class Model:
    def __init__(self, **pockets: int) -> None:
        self.books = Counter(pockets)
        self.purchases: defaultdict[str, Purchase] = defaultdict(Purchase)
        self.paid_out: Counter[str] = Counter()
        self.blocked = False

    def totals(self) -> dict[str, int]:
        return {name: amount for name, amount in self.books.items() if amount}

    def put(self, pocket: str) -> None:
        if self.books[f"{pocket}:owed"]:
            self.books[f"{pocket}:owed"] -= 1
        else:
            self.books[pocket] += 1

    def take(self, route: list[str]) -> str:
        pocket = next((pocket for pocket in route if self.books[pocket]), None)
        self.books[pocket or f"{route[0]}:owed"] += -1 if pocket else 1
        return pocket or route[0]

    def release(self, purchase: Purchase, place: int) -> str:
        coin = purchase.held.pop(place)
        self.books[f"{coin}:held"] -= 1
        return coin

    def pay(self, purchase: Purchase, coin: str) -> None:
        purchase.paid.append(coin)
        self.paid_out[coin] += 1
        self.books["shop"] += 1

    def give_back(self, coin: str | None) -> None:
        self.books["shop"] -= 1
        if coin and self.paid_out[coin]:
            self.paid_out[coin] -= 1
            self.put(coin)
        else:
            self.books["suspense"] += 1

    def authorize(self, purchase: Purchase, hold: bool, route: list[str], count: int) -> None:
        for _ in range(count):
            coin = self.take(route)
            if hold:
                purchase.held.append(coin)
                self.books[f"{coin}:held"] += 1
            else:
                self.pay(purchase, coin)

    def undo(self, purchase: Purchase, hold: bool, count: int) -> None:
        for _ in range(min(count, len(purchase.held + purchase.paid))):
            if purchase.held:
                self.put(self.release(purchase, -1))
            elif not hold and len(purchase.paid) > purchase.captured:
                self.give_back(purchase.paid.pop())

    def apply(self, name: str, step: str) -> str:
        """Returns the response code. The name of a hold begins with `hold`."""
        verb, *words = step.split()
        amount = next((int(word) for word in words if word.isdigit()), None)
        route = ROUTES[next((word for word in words if word in ROUTES), "")]
        purchase, hold = self.purchases[name], name.startswith("hold")
        if verb in ("blocked", "active"):
            self.blocked = verb == "blocked"
        elif amount is None:
            purchase.abandoned = True
            self.undo(purchase, hold, len(purchase.held + purchase.paid))
        elif verb == "fund":
            for _ in range(amount):
                self.put(words[-1])
        elif verb in ("buy", "hold", "increment"):
            money = sum(self.books[pocket] for pocket in route)
            if self.blocked:
                return "62"
            if amount and purchase.abandoned:
                return "12"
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
                self.pay(purchase, self.release(purchase, 0) if purchase.held else self.take(route))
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
