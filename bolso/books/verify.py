"""`bolso verify`: replays the events, and prints the damage that it finds."""

from typing import Any

import msgspec

from app.books.verify.replay import BEYOND_REPAIR, Damage
from app.books.verify.service import Verification, verify
from app.ledger.days.cutoff import BooksError
from app.platform.ids import EMPLOYER, WALLET, transaction_id
from app.platform.settings import DatabaseSettings
from bolso.books.services import with_services
from bolso.reporting import MAX_PRINTED, progress, report


def run_verification(wallet: str | None, deep: bool, digests: list[str], jobs: int) -> Verification:
    wallet_id = (WALLET.parse(wallet) or EMPLOYER.parse(wallet)) if wallet else None
    if wallet and not wallet_id:
        raise BooksError(f"A wallet's id is {WALLET.prefix} and a UUID.")
    if wallet and digests:
        raise BooksError("A digest covers all wallets, so leave out --wallet.")
    url = DatabaseSettings().database_url.get_secret_value()
    options: dict[str, Any] = {"jobs": jobs, "deep": deep, "wallet_id": wallet_id}
    kept = [digest.strip().lower() for digest in digests]
    with progress() as show:
        found = with_services(lambda s: verify(s.database, url, show, kept_digests=kept, **options))
    if wallet and not found.wallets:
        raise BooksError("There is no such wallet.")
    return found


def damage_as_json(damage: list[Damage]) -> list[dict[str, Any]]:
    return [
        d._asdict()
        | {
            "wallet_id": d.wallet_id and WALLET.format(d.wallet_id),
            "transaction_id": transaction_id(d.wallet_id, d.sequence)
            if d.wallet_id and d.sequence is not None
            else None,
        }
        for d in damage
    ]


def show_damage(damage: list[Damage]) -> None:
    for d in damage[:MAX_PRINTED]:
        event = "" if d.sequence is None else f", event {d.sequence}"
        place = f"{WALLET.format(d.wallet_id)}{event}: " if d.wallet_id else ""
        print(place + d.message)
    if len(damage) > MAX_PRINTED:
        print(f"And {len(damage) - MAX_PRINTED:,} more, which --json lists.")


def fail_on_damage(damage: list[Damage]) -> None:
    if any(fault.part in BEYOND_REPAIR for fault in damage):
        raise BooksError("History is damaged, and only a backup can restore it.")
    if any(fault.part == "transfer" for fault in damage):
        raise BooksError("One node has lost more than another. Run `bolso repair`.")
    if damage:
        raise BooksError("History is sound, and `bolso rebuild` can restore the rest from it.")


def run(wallet: str | None, deep: bool, digests: list[str], jobs: int, as_json: bool) -> None:
    found = run_verification(wallet, deep, digests, jobs)

    def show(_: object) -> None:
        show_damage(found.damage)
        print(
            f"Checked {found.events:,} events of {found.wallets:,} wallets, and "
            f"{found.days:,} closed days. Faults: {len(found.damage):,}."
        )
        if found.unfinished:
            print("Harmless, and unfinished until they are sent again or `bolso repair` runs:")
            show_damage(found.unfinished)
        if found.archived_before:
            print(f"Events before {found.archived_before:%Y-%m} are archived, and were not read.")

    lists = {
        "damage": damage_as_json(found.damage),
        "unfinished": damage_as_json(found.unfinished),
    }
    report(msgspec.structs.asdict(found) | lists, as_json, show)
    fail_on_damage(found.damage)
