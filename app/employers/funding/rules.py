"""Money passes from an employer to its employees in two steps, through the order's account.

`PlaceOrder` moves the total into that account, and each `Credit` moves one item out of it.
"""

from collections import Counter, defaultdict
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from app.employers.funding.ids import ORDER, in_transit
from app.employers.funding.schemas import OrderAccepted
from app.ledger.accounts import PREFUNDED, SUSPENSE
from app.ledger.commands import DONE, Command, Decision, PositionKey, fingerprint
from app.ledger.events import Fact
from app.ledger.positions import with_position
from app.ledger.program import Program
from app.ledger.requests import FindRow
from app.ledger.wallet import Kind, Wallet
from app.platform.answers import Answer
from app.platform.money import MAX_AMOUNT, reais
from app.platform.problems import MAX_FAULTS, Fault, RefusedError, malformed

PAGE_ITEMS = 500
# An order with this many credits has about 2 MB of pages.
BULKY_CREDITS = 40_000
NOT_AN_EMPLOYEE = "not an employee of this employer"
LOST_ORDER_SCOPE = "cover"
# The account for credits of a lost order that the employer's prefunded money could not pay.
UNRECOVERED = "unrecovered"


class NamedCredit(NamedTuple):
    # It is None if the employer has no such employee.
    wallet_id: UUID | None
    pocket: str
    amount: int
    named_by: str
    name: str | UUID | None


def _array_element(pocket: str) -> str:
    """Only "null" needs quotes. Quoting every name would add megabytes to a large order."""
    return '"null"' if pocket == "null" else pocket


class OrderContents:
    """An order's items, packed a page at a time, so that a large order is quick to commit."""

    def __init__(self) -> None:
        self.pages: list[dict[str, Any]] = []
        self.total = 0
        self.pockets: Counter[str] = Counter()
        self.credits = 0
        self.employees = 0
        self.hasher = sha256()
        self._unknown_employees: list[tuple[int, str]] = []
        self._items_by_pocket: defaultdict[str, list[int]] = defaultdict(list)

    def add_page(self, credits_: list[NamedCredit]) -> None:
        for index, credit in enumerate(credits_, self.credits):
            self.hasher.update(f"{credit.name} {credit.pocket} {credit.amount}\n".encode())
            self.pockets[credit.pocket] += credit.amount
            if credit.wallet_id is None and len(self._unknown_employees) < MAX_FAULTS:
                self._unknown_employees.append((index, credit.named_by))
            if len(items := self._items_by_pocket[credit.pocket]) < MAX_FAULTS:
                items.append(index)
        wallet_ids, pockets, amounts, *_ = zip(*credits_, strict=True)
        self.pages.append(
            {
                "first_item": self.credits,
                "total": sum(amounts),
                # PostgreSQL parses an array literal far faster than a JSON list.
                "wallet_ids": f"{{{','.join(one.hex for one in wallet_ids if one)}}}",
                "pockets": f"{{{','.join(map(_array_element, pockets))}}}",
                "amounts": f"{{{','.join(map(str, amounts))}}}",
            }
        )
        self.credits += len(credits_)
        self.total += sum(amounts)

    @property
    def fingerprint(self) -> UUID:
        return fingerprint({"items": self.hasher.hexdigest()})

    def faults(self, program: Program) -> list[Fault]:
        found = [(index, field, NOT_AN_EMPLOYEE) for index, field in self._unknown_employees]
        unknown = f"not one of the pockets {', '.join(program.pockets)}"
        for pocket in self._items_by_pocket.keys() - program.pockets:
            found += [(index, "pocket", unknown) for index in self._items_by_pocket[pocket]]
        found.sort(key=lambda fault: fault[0])
        faults = [Fault(field=f"items.{n}.{f}", message=m) for n, f, m in found[:MAX_FAULTS]]
        if self.total > MAX_AMOUNT:
            faults.append(Fault(field="items", message=f"the total may be at most {MAX_AMOUNT}"))
        return faults


def insufficient_funds(total: int, available: int) -> RefusedError:
    detail = f"The order's total is {reais(total)}, and the employer had {reais(available)}."
    return RefusedError(422, "insufficient_funds", detail)


class LostOrderPayment(msgspec.Struct):
    """Who paid for the surviving credits of an order that was lost with its region.

    `charged` came from the employer's prefunded money, and `advanced` from the issuer. Both go back
    to zero when the employer places the order again.
    """

    charged: int = 0
    advanced: int = 0

    @classmethod
    def of(cls, stored: msgspec.Raw | None) -> "LostOrderPayment":
        return msgspec.json.decode(stored, type=cls) if stored else cls()

    @staticmethod
    def key(order_id: UUID) -> PositionKey:
        return PositionKey(LOST_ORDER_SCOPE, str(order_id))

    def legs_to(self, new: "LostOrderPayment", order_id: UUID) -> dict[str, int]:
        charged, advanced = new.charged - self.charged, new.advanced - self.advanced
        legs = {
            PREFUNDED: charged,
            UNRECOVERED: advanced,
            in_transit(order_id): -charged - advanced,
        }
        return {account: leg for account, leg in legs.items() if leg}


class PlaceOrder(Command, kw_only=True):
    """Reserves the order's total, less any LostOrderPayment that was already made for it."""

    kind: Kind = Kind.EMPLOYER
    external_id: str
    contents: OrderContents

    @property
    def is_bulky(self) -> bool:
        return self.contents.credits >= BULKY_CREDITS

    def keys_to_look_up(self, assume_new: bool) -> list[tuple[str, str]]:
        """Always looks the id up, since a wrong guess would send all of the pages for nothing."""
        return super().keys_to_look_up(assume_new=False)

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        stored = self.stored_position(find)
        total, payment = self.contents.total, LostOrderPayment.of(stored)
        if faults := self.contents.faults(program):
            raise malformed(faults)
        if total > (available := wallet.balance(PREFUNDED) + payment.charged):
            refusal = insufficient_funds(total, available)
            if stored:
                # A decline would use up the id. Under another id, the surviving credits would be
                # paid twice.
                raise refusal
            decline = Fact(type="decline", reason="insufficient_funds", amount=total)
            return Decision(Answer.refusing(refusal), decline)

        order_id = ORDER.derive(wallet.wallet_id, self.external_id)
        key = {"wallet_id": wallet.wallet_id, "order_id": order_id}
        origin = {"actor": self.origin.actor, "correlation_id": self.origin.correlation_id}
        order = {**key, **origin, "external_id": self.external_id}
        answer = Answer.of(202, OrderAccepted(id=order_id, status="pending", total=total))
        fact = Fact(
            type="funding_order",
            amount=total,
            legs=payment.legs_to(LostOrderPayment(total), order_id),
        )
        decision = (
            with_position(answer, fact, self.position_key, LostOrderPayment())
            if stored
            else Decision(answer, fact)
        )
        decision.attachments = {
            "funding_orders": [{**order, "total": total, "created_at": now}],
            "funding_pages": [{**key, **page, "due_at": now} for page in self.contents.pages],
        }
        return decision


class DryRunOrder(PlaceOrder, kw_only=True):
    """Makes the same decision as PlaceOrder, but keeps only the answer."""

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        return Decision(super().decide(wallet, program, now, find).answer)


class Credit(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYEE
    # The directory lists the wallet, so it is opened here if a crash left it unopened.
    opens: bool = True
    order_id: UUID
    pocket: str
    amount: int

    def decide(self, wallet: Wallet, program: Program, now: datetime, find: FindRow) -> Decision:
        legs = {in_transit(self.order_id): self.amount}
        if self.pocket in program.pockets:
            legs |= wallet.debit(self.pocket, -self.amount)
        else:
            # The pocket was removed just as the order was placed.
            legs[SUSPENSE] = -self.amount
        return Decision(DONE, Fact(type="funding", amount=self.amount, legs=legs))
