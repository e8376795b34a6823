"""Runs the commands for the books, and prints what they find."""

from collections.abc import Awaitable, Callable
from datetime import date
from pathlib import Path
from typing import Any, TypeVar
from uuid import UUID

import msgspec

from app.books.closing import service as closing
from app.books.verify.rebuild import rebuild_totals, rebuild_wallets
from app.books.verify.replay import BEYOND_REPAIR, Damage
from app.books.verify.service import Verification, verify
from app.ledger.calendar import DAY
from app.ledger.days import open_days
from app.ledger.days.cutoff import BooksError
from app.ledger.days.totals import last_closed
from app.ledger.running import run_with_services
from app.ledger.services import Services
from app.merchants.reconciliation.matching import Mismatch, Reconciliation, reconcile
from app.merchants.reconciliation.sheet import read_clearing_file
from app.platform.ids import EMPLOYER, WALLET, transaction_id
from app.platform.money import reais
from app.platform.settings import AdminSettings, DatabaseSettings
from app.platform.sheets.export import as_csv
from bolso.reporting import progress, report, show_table
from sharding.connections import connect
from sharding.sessions import require_session

SHOWN = 100

Result = TypeVar("Result")


def with_services(work: Callable[[Services], Awaitable[Result]]) -> Result:
    return run_with_services(work, timeout_seconds=30)


def close_days(last: date | None, wait_seconds: float, as_json: bool) -> None:
    async def close(services: Services) -> list[closing.ClosedDay]:
        today, first = await open_days.today(services), await open_days.first_open_day(services)
        if last and last >= today:
            raise BooksError(f"{last} has not ended. Today is {today} in the ledger's time zone.")
        count, closed = ((last or today - DAY) - first).days + 1, []
        with progress() as show:
            for number in range(count):
                show("Closing days", number, count)
                closed.append(await closing.close_day(services, first + number * DAY, wait_seconds))
        wanted = services.database.calendar.end(last) if last else None
        if not closed and (known := await last_closed(services.database, wanted)):
            closed.append(closing.ClosedDay(known.day, known.events, known.digest))
        return closed

    def show(days: list[closing.ClosedDay]) -> None:
        for day in days:
            print(f"{day.day} is closed, with {day.events:,} events. Digest: {day.digest}")
        if not days:
            print("There is nothing to close: no day with events has ended by then.")

    report(with_services(close), as_json, show)


def _verdict(wallet: str | None, deep: bool, digests: list[str], jobs: int) -> Verification:
    wallet_id = (WALLET.parse(wallet) or EMPLOYER.parse(wallet)) if wallet else None
    if wallet and not wallet_id:
        raise BooksError(f"A wallet's id is {WALLET.prefix} and a UUID.")
    if wallet and digests:
        raise BooksError("A digest covers all wallets, so leave out --wallet.")
    url = DatabaseSettings().database_url.get_secret_value()
    options: dict[str, Any] = {"jobs": jobs, "deep": deep, "wallet_id": wallet_id}
    kept = [digest.strip().lower() for digest in digests]
    with progress() as show:
        verdict = with_services(
            lambda s: verify(s.database, url, show, kept_digests=kept, **options)
        )
    if wallet and not verdict.wallets:
        raise BooksError("There is no such wallet.")
    return verdict


def _described(damage: list[Damage]) -> list[dict[str, Any]]:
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


def _show_damage(damage: list[Damage]) -> None:
    for d in damage[:SHOWN]:
        event = "" if d.sequence is None else f", event {d.sequence}"
        place = f"{WALLET.format(d.wallet_id)}{event}: " if d.wallet_id else ""
        print(place + d.message)
    if len(damage) > SHOWN:
        print(f"And {len(damage) - SHOWN:,} more, which --json lists.")


def _fail_on(damage: list[Damage]) -> None:
    if any(found.part in BEYOND_REPAIR for found in damage):
        raise BooksError("History is damaged, and only a backup can restore it.")
    if any(found.part == "transfer" for found in damage):
        raise BooksError("One node has lost more than another. Run `bolso repair`.")
    if damage:
        raise BooksError("History is sound, and `bolso rebuild` can restore the rest from it.")


def verify_ledger(
    wallet: str | None, deep: bool, digests: list[str], jobs: int, as_json: bool
) -> None:
    verdict = _verdict(wallet, deep, digests, jobs)

    def show(_: object) -> None:
        _show_damage(verdict.damage)
        print(
            f"Checked {verdict.events:,} events of {verdict.wallets:,} wallets, and "
            f"{verdict.days:,} closed days. Faults: {len(verdict.damage):,}."
        )
        if verdict.unfinished:
            print("Harmless, and unfinished until they are sent again or `bolso repair` runs:")
            _show_damage(verdict.unfinished)
        if verdict.archived_before:
            print(f"Events before {verdict.archived_before:%Y-%m} are archived, and were not read.")

    lists = {"damage": _described(verdict.damage), "unfinished": _described(verdict.unfinished)}
    report(msgspec.structs.asdict(verdict) | lists, as_json, show)
    _fail_on(verdict.damage)


def rebuild(wallet: str | None, jobs: int, dry_run: bool, as_json: bool) -> None:
    url = AdminSettings().admin_database_url.get_secret_value()
    found = _verdict(wallet, True, [], jobs).damage
    not_projections = (*BEYOND_REPAIR, "transfer")
    mended = [damage for damage in found if damage.part not in not_projections]
    left = [damage for damage in found if damage.part in not_projections]
    wallets: set[UUID] = {damage.wallet_id for damage in mended if damage.wallet_id}
    if not dry_run:
        left = [damage for damage in left if damage.wallet_id not in wallets]
        with connect(url) as admin, progress() as show_progress:
            require_session(admin, url)
            left += rebuild_wallets(admin, wallets, show_progress)
            if any(damage.part == "totals" for damage in mended):
                rebuild_totals(admin)

    def show(_: object) -> None:
        _show_damage(mended)
        print(f"{'Would rebuild' if dry_run else 'Rebuilt'} {len(wallets):,} wallets.")
        _show_damage(left)

    outcome = {"dry_run": dry_run, "rebuilt": _described(mended), "damage": _described(left)}
    report(outcome, as_json, show)
    _fail_on(left)


def reconcile_file(
    file: Path, days: tuple[date, date], processor: str | None, out: Path | None, as_json: bool
) -> None:
    if days[1] < days[0]:
        raise BooksError("--through is before --date.")

    async def compare(services: Services) -> Reconciliation:
        calendar = services.database.calendar
        period = calendar.start(days[0]), calendar.end(days[1])
        return await reconcile(services.database, lines, *period, processor)

    with progress():
        lines = read_clearing_file(file)
        result = with_services(compare)
    if out:
        rows = [Mismatch.__struct_fields__, *map(msgspec.structs.astuple, result.mismatches)]
        out.write_text(as_csv(rows), encoding="utf-8-sig", newline="")
    report(result, as_json, _show_reconciliation)
    if result.mismatches:
        raise BooksError("The file and the ledger differ.")


def _show_reconciliation(result: Reconciliation) -> None:
    def money(amount: int | None) -> str:
        return "" if amount is None else reais(amount)

    if result.mismatches:
        show_table(
            ["Finding", "External id", "Rows", "File", "Ledger"],
            (
                (
                    m.finding,
                    m.external_id,
                    ", ".join(map(str, m.rows or ())),
                    *map(money, (m.file_centavos, m.ledger_centavos)),
                )
                for m in result.mismatches[:SHOWN]
            ),
        )
    more = " --out and --json list them all." * (len(result.mismatches) > SHOWN)
    print(
        f"{result.matched:,} of {result.rows:,} rows match. "
        f"Differences: {len(result.mismatches):,}.{more}"
    )
