"""Reads an OpenDocument spreadsheet, a row at a time. Repeated empty cells cost nothing."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

from app.platform.sheets import cells
from app.platform.sheets.formats import number_format
from app.platform.sheets.ods_styles import OFFICE, TABLE, StylesReader
from app.platform.sheets.tables import (
    MAX_COLUMNS,
    MAX_ROWS,
    Layout,
    Row,
    Table,
    clipped,
    put,
    too_large,
    unreadable,
)
from app.platform.sheets.zipped_xml import Attributes, Package

# A few bytes can ask for many copies of a filled row or cell, and each copy takes time to check.
MAX_REPEATED = {"rows": 20_000, "cells": 5_000_000}

_COLUMNS, _ROWS = f"{TABLE}number-columns-repeated", f"{TABLE}number-rows-repeated"
_WIDE, _TALL = f"{TABLE}number-columns-spanned", f"{TABLE}number-rows-spanned"
_STYLE, _DEFAULT_STYLE = f"{TABLE}style-name", f"{TABLE}default-cell-style-name"
_KIND, _VALUE, _STRING = f"{OFFICE}value-type", f"{OFFICE}value", f"{OFFICE}string-value"
_FORMULA, _VISIBILITY, _CURRENCY = f"{TABLE}formula", f"{TABLE}visibility", f"{OFFICE}currency"
_NOT_NUMBERS = {"date": cells.DATE, "time": cells.DATE, "boolean": cells.BOOLEAN}
_DIGITS = re.compile(r"[-0-9.,\s\"]+")


def tables(package: Package) -> Iterator[Table]:
    """Yields the visible sheets. They share one XML part, so each must be read before the next."""
    for layout, rows in groupby(_Content(package).rows(), itemgetter(0)):
        yield layout, map(itemgetter(1), rows)


class _Content(StylesReader):
    def __init__(self, package: Package) -> None:
        super().__init__(package)
        self._code_of = lru_cache(maxsize=1_024)(self.code_of)
        self._layout = Layout()
        # Each row comes with the number of times that it is repeated.
        self._found: list[tuple[Layout, Row, int]] = []
        self._column_styles: list[str] = []
        self._row: Attributes = {}
        self._cell: Attributes = {}
        self._cells: list[cells.Cell] = []
        self._number = self._column = 0
        self._copies = dict.fromkeys(MAX_REPEATED, 0)
        self._has_text = False

    def rows(self) -> Iterator[tuple[Layout, Row]]:
        if "styles.xml" in self.package.parts:
            self.read("styles.xml")
        for _ in self.steps("content.xml"):
            for layout, row, times in self._found:
                yield layout, row
                for number in range(row.number + 1, row.number + times):
                    yield layout, Row(number, row.cells, row.is_hidden)
            self._found.clear()

    # These elements hold text or tables that belong to no cell.
    start_annotation = start_frame = start_shapes = start_custom_shape = StylesReader.skip
    start_rect = start_g = start_dde_links = start_tracked_changes = StylesReader.skip

    def start_table(self, table: Attributes) -> bool:
        self._layout = Layout(clipped(table.get(f"{TABLE}name", "")))
        self._number, self._column_styles = 1, []
        return table.get(_STYLE) in self.hidden_tables

    def start_table_column(self, column: Attributes) -> None:
        first = len(self._column_styles)
        times = min(_times(column, _COLUMNS), MAX_COLUMNS - first)
        self._column_styles += [column.get(_DEFAULT_STYLE, "")[:100]] * times
        if self._is_hidden(column, "column"):
            self._layout.hide_columns(first, first + times - 1)

    def start_table_row(self, row: Attributes) -> None:
        self._row, self._column = row, 0

    def end_table_row(self) -> None:
        times = _times(self._row, _ROWS)
        if self._cells:
            if self._number + times - 1 > MAX_ROWS:
                raise too_large()
            self._count_copies("rows", times - 1)
            self._count_copies("cells", (times - 1) * len(self._cells))
            is_hidden = self._is_hidden(self._row, "row")
            self._found.append((self._layout, Row(self._number, self._cells, is_hidden), times))
            self._cells = []
        self._number += times

    def _is_hidden(self, line: Attributes, kind: str) -> bool:
        is_thin = (kind, line.get(_STYLE)) in self.too_thin
        return is_thin or line.get(_VISIBILITY, "visible") != "visible"

    def start_table_cell(self, cell: Attributes) -> None:
        self._cell, self._has_text = cell, False
        self.text.clear()

    def start_p(self, _: Attributes) -> None:
        if self._has_text:
            self.text.append("\n")
        else:
            self.text.clear()
        self._has_text = True

    def start_s(self, _: Attributes) -> None:
        self.text.append(" ")

    start_tab = start_line_break = start_s

    def end_table_cell(self) -> None:
        cell, number, column = self._cell, self._number, self._column
        times = _times(cell, _COLUMNS)
        self._column += times
        if (_WIDE in cell or _TALL in cell) and number <= MAX_ROWS and column < MAX_COLUMNS:
            bottom, right = number + _times(cell, _TALL) - 1, column + _times(cell, _WIDE) - 1
            self._layout.merged.add(number, bottom, column, right)
        written = clipped("".join(self.text)) if self._has_text else ""
        if (stored := self._value(written)) != "":
            self._count_copies("cells", times - 1)
            for index in range(column, column + times):
                put(self._cells, number, index, self._formatted(stored, written, index))

    start_covered_table_cell, end_covered_table_cell = start_table_cell, end_table_cell

    def _value(self, written: str) -> cells.Cell:
        cell = self._cell
        kind = cell.get(_KIND, "")
        if kind in _NOT_NUMBERS:
            return _NOT_NUMBERS[kind]
        if kind != "string" and cell.get(_VALUE):
            number, formula = float(cell[_VALUE]), cell.get(_FORMULA, "").removeprefix("of:")
            return cells.NO_RESULT if not number and cells.is_never_zero(formula) else number
        if _FORMULA in cell and kind != "string" and not self._has_text:
            return cells.NO_RESULT
        # An error has an empty value, and shows its name.
        return clipped(cell.get(_STRING, "")) or written

    def _formatted(self, stored: cells.Cell, written: str, column: int) -> cells.Cell:
        cell, styles = self._cell, self._column_styles
        style = cell.get(_STYLE) or self._row.get(_DEFAULT_STYLE)
        code = self._code_of((style or (styles[column] if column < len(styles) else ""))[:100])
        if not isinstance(stored, str):
            if cell.get(_KIND) == "percentage":
                code = "0%"
            elif cell.get(_CURRENCY, "BRL") not in ("BRL", "R$", ""):
                code = f"[${cell[_CURRENCY][:10]}] 0.00"
            elif code == "General" and (beside := _DIGITS.sub("", written)):
                # The file also stores the displayed text, which shows what a conditional style
                # added.
                code = f'General"{beside}"'
        return cells.apply_format(stored, number_format(code))

    def _count_copies(self, kind: str, copies: int) -> None:
        self._copies[kind] += copies
        if self._copies[kind] > MAX_REPEATED[kind]:
            message = f"A workbook may repeat at most {MAX_REPEATED[kind]} filled {kind}."
            raise unreadable(message, self._number)


def _times(element: Attributes, name: str) -> int:
    return min(max(int(element[name]), 1), 2 * MAX_ROWS) if name in element else 1
