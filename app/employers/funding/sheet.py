"""Turns HR's spreadsheet into credits. It never guesses about money: any doubt refuses the file."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from app.employers import headers
from app.employers.funding.sorting import Line, SortedLines, pack, unpack
from app.platform.money import reais
from app.platform.problems import CellFault
from app.platform.sheets import cells, units
from app.platform.sheets.reading import IGNORED, Row, Sheet, open_sheet, unreadable

__all__ = ["FundingSheet", "read_funding_sheet", "unpack"]

MAX_CREDITS = 1_000_000
MAX_TOTALS_ROWS = 50

# Other headers for a pocket, besides its id and its name in the program.
_OTHER_NAMES = {
    "meal": ("refeicao", "vale refeicao", "auxilio refeicao", "vr", "meals"),
    "food": ("alimentacao", "vale alimentacao", "auxilio alimentacao", "va"),
    "mobility": ("mobilidade", "vale mobilidade", "transporte", "vale transporte", "vt"),
    "health": ("saude", "vale saude"),
    "free": ("saldo livre", "livre", "free balance"),
}
# A pocket's id has no capitals, so these meanings can't collide with one.
_POCKET, _AMOUNT, _TOTAL = "Pocket", "Amount", "Total"
_AMOUNTS = ("amount", "valor", "value", "credito", "valor do credito")
_COLUMNS = {
    **dict.fromkeys((*headers.NAME, *headers.STAFF_NUMBER, *headers.OTHER_NUMBERS), IGNORED),
    **headers.CPF,
    **dict.fromkeys(("pocket", "bolso", "beneficio", "benefit", "categoria", "carteira"), _POCKET),
    **dict.fromkeys(_AMOUNTS, _AMOUNT),
    **dict.fromkeys(("total", "valor total", "total geral", "total amount", "soma"), _TOTAL),
}
_NOT_THE_TOTAL = "is read as a total, and the amounts add up to {}"
_is_nothing = re.compile(r"[R$\s0.,-]*").fullmatch
_ends_in_reais = re.compile(
    r"(R\$\s*[0-9][0-9.,]*|(?<![0-9.,/-])[0-9][0-9.,]*[.,][0-9]{2})$"
).search


class FundingSheet(NamedTuple):
    # The credits are sorted, so the order of rows and columns changes nothing. They are packed in
    # slices, to be unpacked one at a time.
    slices: list[bytes]
    faults: list[CellFault]
    cpf_title: str
    employees: int


def read_funding_sheet(file: Path, pockets: Mapping[str, str]) -> FundingSheet:
    """`pockets` maps each pocket's id to its name."""
    names = {other: pocket for pocket in pockets for other in _OTHER_NAMES.get(pocket, ())}
    for spelling in (pockets.items(), zip(pockets, pockets, strict=True)):
        names |= {cells.words(name): pocket for pocket, name in spelling}
    names.pop("", None)
    with_value = {f"valor {name}": pocket for name, pocket in names.items()}
    with open_sheet(file, with_value | names | _COLUMNS, "CPF") as sheet:
        has_pocket_column = _POCKET in sheet.columns
        _name_dated_columns(
            sheet, dict.fromkeys(_AMOUNTS, _AMOUNT) if has_pocket_column else with_value | names
        )
        return _Reader(sheet, names, [*pockets, *pockets.values()]).read()


def _name_dated_columns(sheet: Sheet, meanings: Mapping[str, str]) -> None:
    """Recognizes headers with a month, such as "VR Maio".

    A second month of the same pocket stays unknown, and so is refused if it has amounts.
    """
    for column in sheet.unknown_columns():
        meaning = meanings.get(units.without_period(sheet.title(column)))
        if meaning and meaning not in sheet.columns:
            sheet.name_column(column, meaning)


class _Reader:
    def __init__(self, sheet: Sheet, pocket_names: dict[str, str], own_names: list[str]) -> None:
        self._sheet, self._pocket_names, self._own_names = sheet, pocket_names, own_names
        columns = dict(sheet.columns)
        self._cpf, self._pocket = columns.pop("CPF"), columns.pop(_POCKET, None)
        amount, self._total = columns.pop(_AMOUNT, None), columns.pop(_TOTAL, None)
        if self._pocket is not None and amount is None:
            amount, self._total = self._total, None
        # The column of amounts for each pocket. If a column names the pocket, there is only one
        # column of amounts, under the key "".
        self._amounts = columns if amount is None else {"": amount}
        if (self._pocket is None) != (amount is None) or bool(columns) == (amount is not None):
            message = "give either a column for each pocket, or the columns pocket and amount"
            sheet.fault(sheet.header_row, None, message)
            self._amounts, self._pocket, self._total = {}, None, None
        self._money = [c for c in (*self._amounts.values(), self._total) if c is not None]
        sheet.expect_money(self._money, own_names)
        sheet.must_be_visible(self._amounts.values())
        self._names = sheet.columns_named(headers.NAME)
        self._lines = SortedLines()
        self._first_cpf = self._last_cpf = ""
        self._employees = 0
        self._sums: Counter[str] = Counter()
        self._pocket_named = lru_cache(maxsize=1_000)(self._find_pocket)

    def read(self) -> FundingSheet:
        sheet, totals, is_exact = self._sheet, list[Row](), True
        for row in sheet.rows(self._cpf, cells.is_cpf):
            self._check_unknown_columns(row)
            if not self._money:
                continue
            faults = len(sheet.faults)
            try:
                cpf = cells.cpf(row.cells[self._cpf])
            except ValueError as error:
                if self._is_totals_row(row):
                    self._keep_totals(totals, row)
                elif not sheet.is_another_header(row) and not self._is_remark(row):
                    sheet.fault(row.number, self._cpf, str(error))
            else:
                self._read_credits(row, cpf)
            is_exact &= len(sheet.faults) == faults
        if sheet.record_without_header:
            message = (
                "The sheet {} has no header, and a CPF and an amount in row {}. Send only one."
            )
            sheet.fault(None, None, message.format(*sheet.record_without_header))
        if is_exact and self._money:
            for row in totals:
                self._check_totals(row)
            for row in sheet.rows_above:
                self._check_title(row)
        if not self._lines and not sheet.faults:
            raise unreadable("The file has no amounts to credit.")
        slices = pack(self._checked_for_repeats())
        return FundingSheet(slices, sheet.faults, sheet.title(self._cpf), self._employees)

    def _read_credits(self, row: Row, cpf: str) -> None:
        sheet, faults, total = self._sheet, len(self._sheet.faults), 0
        for column in self._names:
            if cells.text(row.cells[column])[-1:].isdigit() and cells.is_number(row.cells[column]):
                message = "has a number, so the row's cells may be out of place"
                sheet.fault(row.number, column, message)
        for pocket, column in self._amounts.items():
            amount = sheet.read(row, column, _credit)
            if amount != 0 and self._pocket is not None:
                pocket = sheet.read(row, self._pocket, self._pocket_named) or ""
            if amount and pocket:
                self._add((cpf, pocket, amount, row.number))
                self._sums[pocket] += amount
                total += amount
        sheet.mark_record(row, counts=bool(total))
        if len(sheet.faults) > faults:
            if not total:
                self._add((cpf, "", 0, row.number))
        elif self._total is not None:
            self._check_sum(row, self._total, total)
        if len(self._lines) > MAX_CREDITS:
            raise unreadable(f"A file may have at most {MAX_CREDITS} credits.")

    def _add(self, line: Line) -> None:
        self._lines.add(line)
        self._first_cpf, self._last_cpf = self._first_cpf or line[0], line[0]

    def _find_pocket(self, cell: cells.Cell) -> str:
        if not (pocket := self._pocket_names.get(cells.words(cell))):
            pockets = dict.fromkeys(self._pocket_names.values())
            raise ValueError(f"not one of the pockets {', '.join(pockets)}")
        units.check_note(cells.text(cell), self._own_names)
        return pocket

    def _check_unknown_columns(self, row: Row) -> None:
        sheet = self._sheet
        for column in sheet.unknown_columns(row):
            if cells.may_be_money(row.cells[column]):
                kind = "formulas" if row.cells[column] is cells.NO_RESULT else "numbers"
                message = f"is not a pocket, and has {kind} that may be money: rename or remove it"
                is_garbled = cells.is_garbled(sheet.title(column))
                sheet.refuse_column(column, cells.SAVE_AS_UTF_8 if is_garbled else message)

    def _check_title(self, row: Row) -> None:
        others = [cell for cell in row.cells if not cells.has_cpf(cell)]
        if len(others) < len(row.cells) and any(map(cells.is_number, others)):
            self._sheet.fault(row.number, None, "may be a credit, and is above the header")
        elif any(map(cells.says_total, row.cells)):
            self._check_stated_total(row, row.cells, self._sums.total())

    def _labels(self, row: Row) -> list[cells.Cell]:
        return [c for column, c in enumerate(row.cells) if c != "" and column not in self._money]

    def _is_totals_row(self, row: Row) -> bool:
        """A totals row says "total", or has only amounts and is below several employees."""
        labels = self._labels(row)
        is_bare = not labels and not self._is_remark(row) and self._first_cpf != self._last_cpf
        has_label = any(map(cells.says_total, {*labels}))
        return (is_bare or has_label) and not cells.has_cpf(row.cells[self._cpf])

    def _is_remark(self, row: Row) -> bool:
        """Whether the row is a heading, a footer or unused.

        A row with a CPF in it never is, since it may be a credit written with other separators.
        """
        has_no_money = all(_is_nothing(cells.text(row.cells[column])) for column in self._money)
        is_remark = has_no_money or bool(self._sheet.lone_text(row))
        return is_remark and not any(map(cells.has_cpf, {*row.cells}))

    def _keep_totals(self, totals: list[Row], row: Row) -> None:
        """Keeps a totals row to check at the end, unless it has no number in it."""
        has_money = any(row.cells[column] != "" for column in self._money)
        if has_money or any(_ends_in_reais(cells.text(label)) for label in self._labels(row)):
            totals.append(row)
        if len(totals) > MAX_TOTALS_ROWS:
            message = f"A file may have at most {MAX_TOTALS_ROWS} totals. Remove the subtotals."
            raise unreadable(message, row.number)

    def _check_totals(self, row: Row) -> None:
        whole, labels = self._sums.total(), self._labels(row)
        for name in map(cells.words, labels):
            pocket = self._pocket_names.get(re.sub("^total (de |do |da )?", "", name))
            if pocket and self._pocket is not None:
                whole = self._sums[pocket]
        for pocket, column in self._amounts.items():
            self._check_sum(row, column, self._sums[pocket] if pocket else whole)
        if self._total is not None:
            self._check_sum(row, self._total, whole)
        self._check_stated_total(row, labels, whole)

    def _check_stated_total(self, row: Row, labels: list[cells.Cell], whole: int) -> None:
        for stated in filter(None, (_ends_in_reais(cells.text(label)) for label in labels)):
            with suppress(ValueError):
                if cells.centavos(stated[0]) == whole:
                    continue
            self._sheet.fault(row.number, None, _NOT_THE_TOTAL.format(reais(whole)))

    def _check_sum(self, row: Row, column: int, amount: int) -> None:
        """Checks a total by its stored value. Its format is harmless, since a total is not paid."""
        stated = self._sheet.read(row, column, cells.centavos, as_stored=True)
        if row.cells[column] != "" and stated not in (amount, None):
            self._sheet.fault(row.number, column, _NOT_THE_TOTAL.format(reais(amount)))

    def _checked_for_repeats(self) -> Iterator[Line]:
        """Yields the sorted lines, reports repeated credits, and counts the employees."""
        before: Line = ("", "", 0, 0)
        for line in self._lines:
            if line[0] != before[0]:
                self._employees += 1
            elif line[1] and line[1] == before[1]:
                first, second = sorted((before[3], line[3]))
                message = f"row {first} has this CPF and the pocket {line[1]} too"
                self._sheet.fault(second, self._amounts.get(line[1], self._cpf), message)
            yield (before := line)


def _credit(cell: cells.Cell) -> int:
    if (amount := cells.centavos(cell)) < 0:
        raise ValueError("is negative, and a file can only add money")
    return amount
