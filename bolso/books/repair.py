"""`bolso repair`: finishes the transfers between wallets that lost one side."""

from typing import Any

from app.books.repair.discrepancies import Discrepancy
from app.books.repair.service import find_discrepancies, repair
from app.ledger.days.cutoff import BooksError
from app.platform.ids import WALLET
from bolso.books.services import with_services
from bolso.reporting import MAX_PRINTED, confirm, progress, report, say


def run(dry_run: bool, yes: bool, as_json: bool) -> None:
    with progress():
        left = with_services(lambda services: find_discrepancies(services.database))
    repaired: list[Discrepancy] = []
    if not dry_run and any(end.fix for end in left):
        if not yes:
            say(_as_text(left))
            confirm()
        with progress():
            repaired, left = with_services(lambda services: repair(services, left))

    def show(_: object) -> None:
        for title, ends in (("Repaired", repaired), ("Found" if dry_run else "Left", left)):
            if ends:
                print(f"{title}: {len(ends):,}\n{_as_text(ends)}")
        if not repaired and not left:
            print("There is nothing to repair.")

    result = {"dry_run": dry_run, "repaired": _as_json(repaired), "left": _as_json(left)}
    report(result, as_json, show)
    if not all(end.harmless or (dry_run and end.fix) for end in left):
        raise BooksError("Some of it can't be repaired.")


def _as_json(ends: list[Discrepancy]) -> list[dict[str, Any]]:
    return [
        {
            "kind": end.kind,
            "wallet_id": end.wallet_id and WALLET.format(end.wallet_id),
            "finding": end.finding,
            "remedy": end.remedy,
        }
        for end in ends
    ]


def _as_text(ends: list[Discrepancy]) -> str:
    lines = [
        f"{end['kind']} {end['wallet_id'] or ''}\n  {end['finding']}\n  Repair: {end['remedy']}"
        for end in _as_json(ends[:MAX_PRINTED])
    ]
    more = [f"And {len(ends) - MAX_PRINTED:,} more, which --json lists."] * (
        len(ends) > MAX_PRINTED
    )
    return "\n".join(lines + more)
