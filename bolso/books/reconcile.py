"""`bolso reconcile`: compares a clearing file with the ledger."""

from datetime import date
from pathlib import Path

import msgspec

from app.ledger.days.cutoff import BooksError
from app.ledger.services import Services
from app.merchants.reconciliation.matching import Mismatch, Reconciliation, reconcile
from app.merchants.reconciliation.sheet import read_clearing_file
from app.platform.money import reais
from app.platform.sheets.export import as_csv
from bolso.books.services import with_services
from bolso.reporting import MAX_PRINTED, progress, report, show_table


def run(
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
                for m in result.mismatches[:MAX_PRINTED]
            ),
        )
    more = " --out and --json list them all." * (len(result.mismatches) > MAX_PRINTED)
    print(
        f"{result.matched:,} of {result.rows:,} rows match. "
        f"Differences: {len(result.mismatches):,}.{more}"
    )
