"""Turns HR's spreadsheet into credits. It never guesses about money: a doubt is a fault."""

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import msgspec

from app.funding.rules import PAGE_ITEMS
from app.problems import CellFault
from app.sheets import cells, people
from app.sheets.reading import IGNORED, Row, Sheet, unreadable

MAX_CREDITS = 1_000_000

# A pocket also goes by its own id and by its name in the program.
_ALSO = {
    "meal": ("refeicao", "vale refeicao", "auxilio refeicao", "vr", "meals"),
    "food": ("alimentacao", "vale alimentacao", "auxilio alimentacao", "va"),
    "mobility": ("mobilidade", "vale mobilidade", "transporte", "vale transporte", "vt"),
    "health": ("saude", "vale saude"),
    "free": ("saldo livre", "livre", "free balance"),
}
# A pocket's id has no capitals, so these can't be one.
_POCKET, _AMOUNT, _TOTAL = "Pocket", "Amount", "Total"
_COLUMNS = {
    **dict.fromkeys((*people.NAME, *people.STAFF_NUMBER, *people.OTHER_NUMBERS), IGNORED),
    **people.CPF,
    **dict.fromkeys(("pocket", "bolso", "beneficio", "benefit", "categoria", "carteira"), _POCKET),
    **dict.fromkeys(("amount", "valor", "value", "credito", "valor do credito"), _AMOUNT),
    **dict.fromkeys(("total", "valor total", "total geral", "total amount", "soma"), _TOTAL),
}
_is_total = re.compile(r"(valor |grand )?(total|totais|totals|soma|sum)\b").match
_NUMBER = re.compile(r"[(-]?[.,]?[0-9][0-9.,']*[)-]?").fullmatch
_has_cpf = re.compile(r"[0-9]{3}\.?[0-9]{3}\.?[0-9]{3}-?[0-9]{2}").search
_ends_in_reais = re.compile(r"[\s:$]([0-9][0-9.,]*[.,][0-9]{2})$").search

# The CPF, the pocket, the centavos and the row. The amount is 0 if the row has only faults.
Line = tuple[str, str, int, int]


class FundingSheet(NamedTuple):
    # Sorted, so that the order of rows and columns changes nothing. Packed, to be taken in turn.
    slices: list[bytes]
    faults: list[CellFault]
    cpf_title: str
    pockets: dict[str, int]
    employees: int
    credits: int


unpack = msgspec.msgpack.Decoder(list[Line]).decode


def read_funding_sheet(content: bytes, pockets: Mapping[str, str]) -> FundingSheet:
    """`pockets` has each one's name by its id."""
    names = {also: pocket for pocket in pockets for also in _ALSO.get(pocket, ())}
    for spelling in (pockets.items(), zip(pockets, pockets, strict=True)):
        names |= {cells.words(name): pocket for pocket, name in spelling}
    names.pop("", None)
    with_value = {f"valor {name}": pocket for name, pocket in names.items()}
    return _Reader(Sheet(content, with_value | names | _COLUMNS, "CPF"), names).read()


class _Reader:
    def __init__(self, sheet: Sheet, pocket_names: dict[str, str]) -> None:
        self._sheet, self._pocket_names = sheet, pocket_names
        columns = dict(sheet.columns)
        self._cpf, self._pocket = columns.pop("CPF"), columns.pop(_POCKET, None)
        amount, self._total = columns.pop(_AMOUNT, None), columns.pop(_TOTAL, None)
        if self._pocket is not None and amount is None:
            amount, self._total = self._total, None
        # By pocket. Where a column names the pocket, the one column of amounts has none.
        self._amounts = columns if amount is None else {"": amount}
        if (self._pocket is None) != (amount is None) or bool(columns) == (amount is not None):
            message = "give either a column for each pocket, or the columns pocket and amount"
            sheet.fault(sheet.header_row, None, message)
            self._amounts, self._pocket, self._total = {}, None, None
        self._money = [c for c in (*self._amounts.values(), self._total) if c is not None]
        for column in self._money:
            sheet.must_be_in_reais(column)
        self._lines: list[Line] = []
        self._sums: Counter[str] = Counter()
        self._known_pockets: dict[cells.Cell, str] = {}

    def read(self) -> FundingSheet:
        sheet, totals, is_exact = self._sheet, [], True
        for row in sheet.rows():
            self._check_unknown_columns(row)
            if not self._money:
                continue
            faults = len(sheet.faults)
            try:
                self._read_credits(row, cells.cpf(row[1][self._cpf]))
            except ValueError as error:
                if self._is_totals_row(row):
                    totals.append(row)
                elif not self._is_remark(row):
                    sheet.fault(row[0], self._cpf, str(error))
            is_exact &= len(sheet.faults) == faults
        if is_exact:
            for row in totals:
                self._check_totals(row)
        lines = sorted(self._lines)
        self._check_repeats(lines)
        if not lines and not sheet.faults:
            raise unreadable("The file has no amounts to credit.")
        starts = range(0, len(lines), PAGE_ITEMS)
        return FundingSheet(
            [msgspec.msgpack.encode(lines[first : first + PAGE_ITEMS]) for first in starts],
            sheet.faults,
            sheet.title(self._cpf),
            dict(sorted(self._sums.items())),
            employees=len({line[0] for line in lines}),
            credits=len(lines),
        )

    def _read_credits(self, row: Row, cpf: str) -> None:
        sheet, faults, total = self._sheet, len(self._sheet.faults), 0
        for pocket, column in self._amounts.items():
            amount = sheet.read(row, column, _credit)
            if amount != 0 and self._pocket is not None:
                pocket = sheet.read(row, self._pocket, self._pocket_named) or ""
            if amount and pocket:
                self._lines.append((cpf, pocket, amount, row[0]))
                self._sums[pocket] += amount
                total += amount
        if len(sheet.faults) > faults:
            if not total:
                self._lines.append((cpf, "", 0, row[0]))
        elif self._total is not None:
            self._check_sum(row, self._total, total)
        if len(self._lines) > MAX_CREDITS:
            raise unreadable(f"A file may have at most {MAX_CREDITS} credits.")

    def _pocket_named(self, cell: cells.Cell) -> str:
        if cell not in self._known_pockets:
            if not (pocket := self._pocket_names.get(cells.words(cell))):
                pockets = dict.fromkeys(self._pocket_names.values())
                raise ValueError(f"not one of the pockets {', '.join(pockets)}")
            self._known_pockets[cell] = pocket
        return self._known_pockets[cell]

    def _check_unknown_columns(self, row: Row) -> None:
        for column in [c for c in self._sheet.unknown if _is_number(row[1][c])]:
            message = "is not a pocket, and has numbers that may be money: rename or remove it"
            self._sheet.fault(self._sheet.header_row, column, message)
            self._sheet.unknown.remove(column)

    def _is_totals_row(self, row: Row) -> bool:
        """It says so, or it has nothing but amounts, which must then be the totals."""
        labels = [c for index, c in enumerate(row[1]) if c != "" and index not in self._money]
        has_no_cpf = not _has_cpf(cells.text(row[1][self._cpf]))
        return has_no_cpf and (not labels or any(_is_total(cells.words(c)) for c in labels))

    def _is_remark(self, row: Row) -> bool:
        """A heading or a footer. With a CPF in it, it may be a row with other separators."""
        has_money = any(_is_number(row[1][column]) for column in self._money)
        return not has_money and not any(_has_cpf(cells.text(cell)) for cell in row[1])

    def _check_totals(self, row: Row) -> None:
        whole = self._sums.total()
        if self._pocket is not None:
            with suppress(ValueError):
                whole = self._sums[self._pocket_named(row[1][self._pocket])]
        for pocket, column in self._amounts.items():
            self._check_sum(row, column, self._sums[pocket] if pocket else whole)
        if self._total is not None:
            self._check_sum(row, self._total, whole)
        for column, cell in enumerate(row[1]):
            if column not in self._money and (stated := _ends_in_reais(cells.text(cell))):
                self._check_sum((row[0], [stated[1]] * len(row[1])), column, whole)

    def _check_sum(self, row: Row, column: int, amount: int) -> None:
        stated = self._sheet.read(row, column, cells.centavos)
        if row[1][column] != "" and stated not in (amount, None):
            message = f"is read as a total, and the amounts add up to {cells.reais(amount)}"
            self._sheet.fault(row[0], column, message)

    def _check_repeats(self, lines: list[Line]) -> None:
        for one, other in pairwise(lines):
            if one[:2] == other[:2] and one[1]:
                first, second = sorted((one[3], other[3]))
                message = f"row {first} has this CPF and the pocket {one[1]} too"
                self._sheet.fault(second, self._amounts.get(one[1], self._cpf), message)


def _credit(cell: cells.Cell) -> int:
    if (amount := cells.centavos(cell)) < 0:
        raise ValueError("is negative, and a file can only add money")
    return amount


def _is_number(cell: cells.Cell) -> bool:
    return bool(_NUMBER(re.sub(r"\s|r?\$|brl|reais", "", cells.text(cell)[:60].casefold())))
