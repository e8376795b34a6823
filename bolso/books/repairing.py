"""Runs `bolso repair`."""

from typing import Any

from app.books.repair.discrepancies import Discrepancy
from app.books.repair.service import find_discrepancies, repair
from app.ledger.days.cutoff import BooksError
from app.platform.ids import WALLET
from bolso.books.tasks import SHOWN, with_services
from bolso.reporting import confirm, progress, report, say


def run(dry_run: bool, yes: bool, as_json: bool) -> None:
    with progress():
        left = with_services(lambda services: find_discrepancies(services.database))
    mended: list[Discrepancy] = []
    if not dry_run and any(end.fix for end in left):
        if not yes:
            say(_listed(left))
            confirm()
        with progress():
            mended, left = with_services(lambda services: repair(services, left))

    def show(_: object) -> None:
        for title, ends in (("Repaired", mended), ("Found" if dry_run else "Left", left)):
            if ends:
                print(f"{title}: {len(ends):,}\n{_listed(ends)}")
        if not mended and not left:
            print("There is nothing to repair.")

    outcome = {"dry_run": dry_run, "repaired": _described(mended), "left": _described(left)}
    report(outcome, as_json, show)
    if not all(end.harmless or (dry_run and end.fix) for end in left):
        raise BooksError("Some of it can't be repaired.")


def _described(ends: list[Discrepancy]) -> list[dict[str, Any]]:
    return [
        {
            "kind": end.kind,
            "wallet_id": end.wallet_id and WALLET.format(end.wallet_id),
            "finding": end.finding,
            "remedy": end.remedy,
        }
        for end in ends
    ]


def _listed(ends: list[Discrepancy]) -> str:
    lines = [
        f"{end['kind']} {end['wallet_id'] or ''}\n  {end['finding']}\n  Repair: {end['remedy']}"
        for end in _described(ends[:SHOWN])
    ]
    more = [f"And {len(ends) - SHOWN:,} more, which --json lists."] * (len(ends) > SHOWN)
    return "\n".join(lines + more)
