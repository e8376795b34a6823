"""Money passes from an employer to its employees in two steps, through the order's account."""

from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from app.fields import MAX_AMOUNT
from app.funding.schemas import OrderAccepted
from app.ledger.accounts import PREFUNDED, SUSPENSE, in_transit, move
from app.ledger.commands import DONE, Answer, Command, Decision
from app.ledger.events import Fact
from app.ledger.ids import ORDER
from app.ledger.program import Program
from app.ledger.wallet import Kind, Wallet
from app.problems import MAX_FAULTS, Fault, RefusedError, malformed

PAGE_ITEMS = 500


class Share(NamedTuple):
    # None if the employer has no such employee.
    wallet_id: UUID | None
    pocket: str
    amount: int
    named_by: str


def insufficient_funds() -> RefusedError:
    return RefusedError(
        422, "insufficient_funds", "The order's total is more than the employer's prefunded money."
    )


class PlaceOrder(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYER
    external_id: str
    shares: list[Share]

    def decide(self, wallet: Wallet, program: Program, now: datetime) -> Decision:
        total = sum(share.amount for share in self.shares)
        if faults := self._faults(program, total):
            raise malformed(faults)
        if total > wallet.balance(PREFUNDED):
            decline = Fact(type="decline", reason="insufficient_funds", amount=total)
            return Decision(Answer.refusing(insufficient_funds()), decline)

        order_id = ORDER.derive(wallet.wallet_id, self.external_id)
        key = {"wallet_id": wallet.wallet_id, "order_id": order_id}
        origin = {"actor": self.origin.actor, "correlation_id": self.origin.correlation_id}
        order = {**key, **origin, "external_id": self.external_id}
        return Decision(
            Answer.of(202, OrderAccepted(id=order_id, status="pending", total=total)),
            Fact(
                type="funding_order",
                amount=total,
                legs=move({}, total, debit=PREFUNDED, credit=in_transit(order_id)),
            ),
            {
                "funding_orders": [{**order, "total": total, "created_at": now}],
                "funding_pages": [{**key, **page, "due_at": now} for page in self._pages()],
            },
        )

    def _faults(self, program: Program, total: int) -> list[Fault]:
        faults: list[Fault] = []
        for index, share in enumerate(self.shares):
            if len(faults) >= MAX_FAULTS:
                break
            if share.wallet_id is None:
                field = f"items.{index}.{share.named_by}"
                faults.append(Fault(field=field, message="not an employee of this employer"))
            if share.pocket not in program.pockets:
                message = f"not one of the pockets {', '.join(program.pockets)}"
                faults.append(Fault(field=f"items.{index}.pocket", message=message))
        if total > MAX_AMOUNT:
            faults.append(Fault(field="items", message=f"the total may be at most {MAX_AMOUNT}"))
        return faults

    def _pages(self) -> list[dict[str, Any]]:
        pages = []
        for first in range(0, len(self.shares), PAGE_ITEMS):
            wallet_ids, pockets, amounts, _ = zip(
                *self.shares[first : first + PAGE_ITEMS], strict=True
            )
            pages.append(
                {
                    "first_item": first,
                    "total": sum(amounts),
                    "wallet_ids": wallet_ids,
                    "pockets": pockets,
                    "amounts": amounts,
                }
            )
        return pages


class Credit(Command, kw_only=True):
    kind: Kind = Kind.EMPLOYEE
    # The directory vouched for the wallet, even if a crash cut its opening short.
    opens: bool = True
    order_id: UUID
    pocket: str
    amount: int

    def decide(self, wallet: Wallet, program: Program, now: datetime) -> Decision:
        legs = {in_transit(self.order_id): self.amount}
        if self.pocket in program.pockets:
            legs |= wallet.debit(self.pocket, -self.amount)
        else:
            # The pocket was removed just as the order was placed.
            legs[SUSPENSE] = -self.amount
        return Decision(DONE, Fact(type="funding", amount=self.amount, legs=legs))
