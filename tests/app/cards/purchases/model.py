"""What card messages should do to a wallet, as the docs say it. It imports nothing of Bolso.

It keeps every message, and works the books out afresh after each. Money is a list of coins, each
the name of the pocket that it came from.
"""

from collections import defaultdict

ALL = 10**6


class Said:
    """A message that was accepted. `left` is what reversals have left of it."""

    def __init__(self, kind, amount, holds=False, final=False):
        self.kind, self.amount, self.left = kind, amount, amount
        self.holds, self.final, self.gone = holds, final, False
        # What it added to the hold, or took from it, since the hold was last closed.
        self.late = 0
        # Of a refund with no purchase, the part that reached the pocket.
        self.paid = 0

    def lower(self, amount):
        self.left = max(0, self.left - amount)
        self.gone = not self.left


class Sale:
    """One processor's purchase, and its refunds that name no purchase."""

    def __init__(self, route, merchant):
        self.route, self.merchant = route, merchant
        self.said, self.alone, self.reversed = [], [], 0
        # By id: the message, or None if it was declined.
        self.by_id, self.waiting = {}, defaultdict(int)
        self.coins, self.held, self.refunded_coins, self.barred = [], 0, [], []
        self.charged = self.refunded = self.late = 0
        self.expired = self.has_merchant = self.is_begun = self.has_deadline = self.is_overdue = (
            False
        )

    def look(self):
        """What the messages that stand add up to."""
        first = advice = increment = None
        approved = withdrawn = captured = lone = refunded = 0
        self.is_final = pays = False
        for said in self.said:
            kind = said.kind
            if kind == "first" or kind == "increment":
                approved += said.amount
                withdrawn += said.amount - said.left
                if kind == "first":
                    first, pays = said, pays or not said.holds
                elif not increment:
                    increment = said
            elif said.gone:
                continue
            elif kind == "advice":
                advice, pays = said, pays or not said.holds
            elif kind == "capture":
                captured += said.left
                self.is_final |= said.final
            elif kind == "lone":
                lone += said.left
            else:
                refunded += said.left
        self.pays = pays if first or advice else bool(increment) and not increment.holds
        self.advised, self.approved = advice.left if advice else None, approved
        if advice:
            lone = min(lone, advice.left)
        self.total = max(0, (advice.left - lone if advice else approved) - withdrawn)
        self.standing = max(0, self.total - max(0, self.reversed - lone))
        charged = max(captured, self.standing if self.pays else 0) + max(0, lone - self.reversed)
        if self.pays:
            held = 0
        elif self.is_final or self.expired:
            held = max(0, min(self.late, self.standing, self.total - captured))
        else:
            held = max(0, self.standing - captured)
        return held, charged, refunded

    def close(self, still_held=0):
        self.late = still_held
        for said in self.said:
            said.late = 0

    def hear(self, said):
        was_closed = False
        if self.said:
            self.look()
            was_closed, was_final, before = self.is_final or self.expired, self.is_final, self.total
        self.said.append(said)
        if said.final:
            self.close()
        elif was_closed:
            self.look()
            if said.kind in ("increment", "capture"):
                more = said.left if said.kind == "increment" else -said.left
            else:
                more = 0 if was_final else self.total - before
            said.late = max(more, -self.late)
            self.late += said.late

    def unhear(self, said, amount):
        said.lower(amount)
        late = max(-said.left, min(said.left, said.late))
        self.late, said.late = max(0, self.late + late - said.late), late

    def begin(self):
        self.is_begun = True
        self.reverse(self.waiting.pop(("first", None), 0))

    def reverse(self, amount):
        self.reversed += amount
        self.late = max(0, self.late - amount)


class Model:
    def __init__(self, funds, sales):
        self.funds, self.sales, self.blocked = dict(funds), sales, False
        self.books = self._add_up()

    def _add_up(self):
        """Credit balances. A pocket's is negative for a debt."""
        books = defaultdict(int, self.funds)
        for sale in self.sales:
            for coin in sale.coins:
                books[coin] -= 1
            if sale.held:
                for coin in sale.coins[-sale.held :]:
                    books[coin + ":held"] += 1
            for coin in sale.barred:
                books[coin] -= 1
            books[sale.merchant if sale.has_merchant else "nobody"] += sale.charged - sale.refunded
            books["suspense"] += sale.refunded - len(sale.refunded_coins) + len(sale.barred)
            for said in sale.alone:
                books[sale.route[0]] += said.paid
                books[sale.merchant] -= said.left
                books["suspense"] += said.left - said.paid
        return {name: amount for name, amount in books.items() if amount}

    def _paid(self, pocket, merchant):
        """What the pocket has given the merchant for good."""
        paid = 0
        for sale in self.sales:
            if sale.merchant == merchant:
                paid += sale.coins[: len(sale.coins) - sale.held].count(pocket)
                paid += sale.barred.count(pocket)
                if sale.route[0] == pocket:
                    paid -= sum(said.paid for said in sale.alone)
        return paid

    def _missing(self, sale):
        held, charged, refunded = sale.look()
        money = sum(max(0, self.books.get(pocket, 0)) for pocket in sale.route)
        return max(0, held + charged - min(charged, refunded) - len(sale.coins) - money)

    def _move(self, sale, takes_refund_back=False):
        """Moves coins, one at a time, until they are where the messages say. Returns the new."""
        sale.held, sale.charged, sale.refunded = sale.look()
        returned = min(sale.charged, sale.refunded)
        wanted, purse, had = sale.held + sale.charged - returned, dict(self.books), len(sale.coins)
        undone = sale.refunded_coins[returned:] if takes_refund_back else []
        while len(sale.coins) < wanted:
            coin = undone.pop() if undone else None
            if coin in sale.barred:
                sale.barred.remove(coin)
            else:
                coin = coin or next((p for p in sale.route if purse.get(p, 0) > 0), sale.route[0])
                purse[coin] = purse.get(coin, 0) - 1
            sale.coins.append(coin)
        if (more := returned - len(sale.refunded_coins)) > 0:
            freed = sale.coins[wanted:][:more]
            sale.refunded_coins += [None] * (more - len(freed)) + freed[::-1]
        del sale.refunded_coins[returned:], sale.coins[wanted:]
        if any(other.alone for other in self.sales):
            for pocket in sale.route:
                sale.barred += [pocket] * -self._paid(pocket, sale.merchant)
        if sale.held and not sale.has_deadline:
            sale.has_deadline = True
        return len(sale.coins) > had

    def _outcome(self):
        before, self.books = self.books, self._add_up()
        if self.books.get("suspense", 0) > before.get("suspense", 0):
            return "suspense"
        return "no_effect" if self.books == before else "posted"

    def fund(self, pocket, amount):
        self.funds[pocket] += amount
        self._outcome()

    def let_holds_expire(self):
        for sale in self.sales:
            sale.is_overdue = sale.has_deadline
            if sale.held:
                sale.expired = True
                sale.close()
                self._move(sale)
                self._outcome()

    def authorize(self, sale, name, kind, amount, holds, advice, partial):
        """Returns the response code, the amount approved, and the outcome."""
        said = sale.by_id[name] = Said(kind, amount, holds)
        early = 0 if kind == "first" else sale.waiting[name, None] + sale.waiting[name, "typed"]
        undo = sale.reversed, sale.late, dict(sale.waiting), sale.is_begun
        sale.begin()
        sale.reverse(sale.waiting.pop(("first", "typed"), 0))
        sale.look()
        certain = advice or (kind == "first" and sale.advised is not None)
        code, late = "62" if self.blocked and not certain else "00", sale.late

        def hear():
            if kind == "advice" and early:
                said.lower(early)
            if not said.gone:
                sale.hear(said)
            if kind == "increment" and early:
                sale.unhear(said, early)
            sale.look()

        hear()
        if code == "00" and not advice:
            if kind == "increment" and sale.advised is not None and sale.approved > sale.advised:
                code = "12"
            elif said.gone or not sale.standing:
                sale.by_id[name], sale.has_merchant = None, True
                self._move(sale)
                self._outcome()
                return "12", None, None
            elif not certain and self._missing(sale):
                code, has_money = "51", any(self.books.get(p, 0) > 0 for p in sale.route)
                while partial and has_money and code == "51" and said.amount > early + 1:
                    sale.said.pop()
                    sale.late, said = late, Said(kind, said.amount - 1, holds)
                    sale.by_id[name] = said
                    hear()
                    code = "51" if self._missing(sale) else "10"
        if code not in ("00", "10"):
            sale.said.pop()
            sale.by_id[name] = None
            sale.reversed, sale.late, waiting, sale.is_begun = undo
            sale.waiting = defaultdict(int, waiting)
            return code, None, None
        sale.has_merchant = True
        if self._move(sale) and not sale.pays:
            sale.is_overdue = False
        sale.has_deadline |= not sale.pays and any(
            other.kind in ("first", "increment", "advice") for other in sale.said
        )
        return code, said.amount, self._outcome()

    def follow_up(self, sale, name, kind, amount, final):
        said = sale.by_id[name] = Said(kind, amount, final=final)
        if kind != "alone":
            sale.begin()
            sale.has_merchant |= kind != "chargeback"
        if early := sale.waiting[name, None] + sale.waiting[name, "typed"]:
            said.lower(early)
        if kind == "alone":
            said.paid = min(said.left, self._paid(sale.route[0], sale.merchant))
            sale.alone.append(said)
        else:
            if not said.gone:
                sale.hear(said)
            self._move(sale)
        return self._outcome()

    def reverse(self, sale, name, amount, typed):
        """`name` is `first` for the purchase as a whole."""
        amount = amount or ALL
        if name == "first":
            has_come = name in sale.by_id
            kinds = {said.kind for said in sale.said if not said.gone or said.kind == "increment"}
            if has_come or (kinds & {"increment", "advice"} if typed else sale.is_begun):
                sale.begin()
                sale.reverse(amount)
                self._move(sale)
                outcome = self._outcome()
                waits = outcome == "no_effect" and not has_come and "lone" not in kinds
                return "waiting" if waits else outcome
        if name not in sale.by_id:
            sale.waiting[name, "typed" if typed else None] += amount
            return "waiting"
        if not (said := sale.by_id[name]):
            sale.begin()
        elif said.kind == "alone":
            said.lower(amount)
            said.paid = min(said.paid, said.left)
        elif not said.gone:
            sale.unhear(said, amount)
            is_refund = said.kind in ("refund", "chargeback")
            if not is_refund and (held := sale.look()[0]) > sale.held:
                missing = self._missing(sale)
                if sale.is_overdue or missing:
                    sale.expired = True
                    sale.close(sale.held if sale.is_overdue else max(0, held - missing))
            self._move(sale, is_refund)
        return self._outcome()
