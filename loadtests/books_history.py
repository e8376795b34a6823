"""Past days of purchases for a throwaway ledger, since the write path only writes the present.

The events are sealed and applied by the ledger's own code. They have no rows in `requests`.
"""

import random
from collections.abc import Iterator
from datetime import UTC, date, datetime
from itertools import islice
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec

from app.books import snapshots
from app.books.history import Connection, Programs, store_events
from app.books.rebuild import STORE_WALLETS
from app.ledger import accounts
from app.ledger.calendar import Calendar
from app.ledger.events import HASH_VERSION, Event
from app.ledger.ids import CARD, EMPLOYER
from app.ledger.wallet import Kind, Wallet
from loadtests import seed
from loadtests.workload import MERCHANT_CUMULATIVE_WEIGHTS, MERCHANTS

AT_ONCE = 10_000
MEAL = accounts.available("meal")


class History:
    def __init__(self, admin: Connection, wallets: int) -> None:
        self._admin, self._program = admin, Programs(admin)[1]
        [(zone,)] = admin.execute("SELECT time_zone FROM ledger")
        self.calendar = Calendar(ZoneInfo(zone))
        employer, never = EMPLOYER.derive(seed.NAME), datetime.fromtimestamp(0, UTC)
        self._wallets = [
            Wallet(wallet_id=uuid4(), kind=Kind.EMPLOYEE, employer_id=employer, updated_at=never)
            for _ in range(wallets)
        ]
        self._cards: dict[UUID, UUID] = {
            w.wallet_id: CARD.derive(w.wallet_id) for w in self._wallets
        }

    def write_day(self, day: date, count: int) -> None:
        """Days must come in order."""
        self._admin.execute("SELECT make_partition(%s::timestamp)", [day.replace(day=1)])
        events = self._events(day, count)
        while some := list(islice(events, AT_ONCE)):
            store_events(self._admin, some)

    def finish(self) -> None:
        """Stores the wallets, and the snapshots that a worker would have taken by now."""
        now, used = datetime.now(UTC), (wallet for wallet in self._wallets if wallet.version)
        while some := list(islice(used, AT_ONCE)):
            rows = [snapshots.snapshot_row(wallet, self.calendar, now) for wallet in some]
            content = {"rows": msgspec.json.encode(rows).decode()}
            self._admin.execute(STORE_WALLETS, content)
            self._admin.execute(snapshots.STORE, content)

    def _events(self, day: date, count: int) -> Iterator[Event]:
        start, end = self.calendar.start(day), self.calendar.end(day)
        names = [f"merchant-{number}" for number in range(1, MERCHANTS + 1)]
        for number in range(count):
            wallet = random.choice(self._wallets)
            [merchant] = random.choices(names, cum_weights=MERCHANT_CUMULATIVE_WEIGHTS)
            amount, name = random.randint(500, 9_000), f"{day}-{number}"
            legs = {MEAL: amount, accounts.payable(merchant): -amount}
            if not wallet.version:
                legs = {accounts.BANK: seed.POCKET_CENTAVOS, MEAL: -seed.POCKET_CENTAVOS}
            event = Event(
                wallet_id=wallet.wallet_id,
                sequence=wallet.version + 1,
                created_at=start + (end - start) * number / count,
                type="purchase" if wallet.version else "adjustment",
                details=None if wallet.version else {"wallet_kind": wallet.kind},
                amount=max(legs.values()),
                employer_id=wallet.employer_id,
                card_ref=self._cards[wallet.wallet_id] if wallet.version else None,
                program_version=self._program.version,
                hash_version=HASH_VERSION,
                actor="load-processor",
                correlation_id=name,
                scope="authorization",
                external_id=name,
                fingerprint=wallet.wallet_id,
                mcc="5812",
                merchant_id=merchant,
                balances=accounts.after(wallet.balances, legs),
                leg_accounts=list(legs),
                leg_amounts=list(legs.values()),
            )
            wallet.apply(event, self._program)
            yield event
