"""Reads an XLSX workbook, a row at a time, with the formats and formulas of its cells."""

import os
import posixpath
import re
import tempfile
from array import array
from collections.abc import Iterator
from functools import lru_cache
from typing import IO

from app.platform.sheets import cells
from app.platform.sheets.formats import MAX_CODE_CHARACTERS, built_in, is_for_reais, number_format
from app.platform.sheets.tables import (
    MAX_ROWS,
    MAX_SHEETS,
    MAX_STYLES,
    Layout,
    Row,
    Table,
    check_count,
    clipped,
    put,
    unreadable,
)
from app.platform.sheets.zipped_xml import Attributes, Package, PartReader, is_true

MAX_STRINGS = 5_000_000
MAX_STRINGS_BYTES = 128 * 1024**2
MAX_FORMATS = 5_000

# The smallest visible width, in characters, and height, in points.
_LEAST_WIDTH, _LEAST_HEIGHT = 0.5, 2
_ESCAPE = re.compile("_x(00[0-9A-Fa-f]{2})_")
_DIGITS = "0123456789"


def tables(package: Package) -> Iterator[Table]:
    """Yields the visible sheets."""
    links = _Links(package, "").paths if "_rels/.rels" in package.parts else {}
    book = _Book(package, links.get("officeDocument", "xl/workbook.xml"))
    styles = _Styles(package, book.paths.get("styles", "xl/styles.xml"))
    with tempfile.TemporaryFile() as spill_file:
        strings = _Strings(
            package, book.paths.get("sharedStrings", "xl/sharedStrings.xml"), spill_file
        )
        for name, path in book.sheets:
            sheet = _Worksheet(package, Layout(name), styles, strings, book.is_outdated)
            yield sheet.layout, sheet.rows(path)


class _Links(PartReader):
    """The paths that a part refers to, by each link's id and by its type."""

    def __init__(self, package: Package, part: str) -> None:
        super().__init__(package)
        self._folder, name = posixpath.split(part)
        self.paths: dict[str, str] = {}
        self.read(posixpath.join(self._folder, "_rels", f"{name}.rels"))

    def start_relationship(self, link: Attributes) -> None:
        path = posixpath.normpath(posixpath.join(self._folder, link["Target"])).lstrip("/")[:200]
        self.paths[link["Id"][:200]] = self.paths[link["Type"].rpartition("/")[2][:200]] = path
        check_count(self.paths, 10 * MAX_SHEETS, "parts")


class _Book(PartReader):
    def __init__(self, package: Package, path: str) -> None:
        super().__init__(package)
        if path.endswith(".bin"):
            raise unreadable("This is a binary workbook (XLSB). Save it as XLSX.")
        self.paths = _Links(package, path).paths
        self.sheets: list[tuple[str, str]] = []
        self.is_outdated = False
        self.read(path)

    def start_sheet(self, sheet: Attributes) -> None:
        if sheet.get("state", "visible") == "visible":
            [link] = [value for name, value in sheet.items() if name.endswith(" id")]
            self.sheets.append((clipped(sheet["name"]), self.paths[link]))
            check_count(self.sheets, MAX_SHEETS, "sheets")

    def start_calcpr(self, calculation: Attributes) -> None:
        """A library that can't calculate stores dummy results, and asks Excel to recalculate."""
        self.is_outdated = (
            is_true(calculation.get("fullCalcOnLoad"))
            or not is_true(calculation.get("calcCompleted", "1"))
            or (
                calculation.get("calcMode") == "manual"
                and not is_true(calculation.get("calcOnSave", "1"))
            )
        )


class _Styles(PartReader):
    """Finds each cell style's format code, and the conditional styles that can mislead."""

    def __init__(self, package: Package, path: str) -> None:
        super().__init__(package)
        self._codes: dict[int, str] = {}
        self._numbers: list[int] = []
        self._conditional = -1
        self.misleading_styles = set[int]()
        if path.casefold() in package.parts:
            self.read(path)
        self.of_cells = {
            index: self._codes.get(number, built_in(number))
            for index, number in enumerate(self._numbers)
            if number or number in self._codes
        }

    start_cellstylexfs = start_extlst = PartReader.skip

    def start_numfmt(self, own: Attributes) -> None:
        code = own.get("formatCode", "")[: MAX_CODE_CHARACTERS + 1]
        if self._conditional < 0:
            self._codes[int(own["numFmtId"])] = code
            check_count(self._codes, MAX_FORMATS, "number formats")
        elif not is_for_reais(code):
            self.misleading_styles.add(self._conditional)
            check_count(self.misleading_styles, MAX_STYLES, "styles")

    def start_xf(self, style: Attributes) -> None:
        self._numbers.append(int(style.get("numFmtId", 0)))
        check_count(self._numbers, MAX_STYLES, "styles")

    def start_dxf(self, _: Attributes) -> None:
        self._conditional += 1


class _TextReader(PartReader):
    """Joins the parts of a rich-text string, without their phonetic readings."""

    string = ""
    start_rph = PartReader.skip

    def start_t(self, _: Attributes) -> None:
        self.text.clear()

    def end_t(self) -> None:
        if len(self.string) < 2**16:
            self.string += "".join(self.text)

    def take_string(self) -> str:
        string, self.string = self.string, ""
        if "_x" in string:
            string = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), string)
        return clipped(string)


class _Strings(_TextReader):
    """The workbook's shared strings. They are read only as far as needed, and are kept on disk."""

    def __init__(self, package: Package, path: str, spill_file: IO[bytes]) -> None:
        super().__init__(package)
        self._steps, self._spill_file = self.steps(path), spill_file
        self._ends = array("I", [0])

    def end_si(self) -> None:
        self._ends.append(self._ends[-1] + self._spill_file.write(self.take_string().encode()))

    def get(self, index: int) -> str:
        ends = self._ends
        while not 0 <= index < len(ends) - 1:
            if next(self._steps, True):
                raise ValueError("a cell's text is missing")
            if len(ends) > MAX_STRINGS or ends[-1] > MAX_STRINGS_BYTES:
                raise unreadable(f"A workbook may have at most {MAX_STRINGS} texts, in 128 MiB.")
            self._spill_file.flush()
        return os.pread(
            self._spill_file.fileno(), ends[index + 1] - ends[index], ends[index]
        ).decode()


class _Worksheet(_TextReader):
    def __init__(
        self, package: Package, layout: Layout, styles: _Styles, strings: _Strings, outdated: bool
    ) -> None:
        super().__init__(package)
        self.layout, self._styles, self._strings = layout, styles, strings
        self._is_outdated = outdated
        self._found: list[Row] = []
        self._row: Attributes = {}
        self._cell: Attributes = {}
        self._cells: list[cells.Cell] = []
        self._number = self._last_number = self._column = 0
        self._has_formula = False
        self._formula = self._conditional_ranges = ""

    def rows(self, path: str) -> Iterator[Row]:
        for _ in self.steps(path):
            yield from self._found
            self._found.clear()

    start_extlst = start_alternatecontent = start_customsheetviews = PartReader.skip
    start_v, end_v = _TextReader.start_t, _TextReader.end_t

    def start_col(self, columns: Attributes) -> None:
        if is_true(columns.get("hidden")) or float(columns.get("width", 9)) < _LEAST_WIDTH:
            self.layout.hide_columns(max(int(columns["min"]) - 1, 0), int(columns["max"]) - 1)

    def start_row(self, row: Attributes) -> None:
        self._row, self._column = row, -1
        self._number = int(row.get("r", self._number + 1))

    def end_row(self) -> None:
        if not self._cells:
            return
        if self._number <= self._last_number:
            raise ValueError("its rows are out of order")
        row = self._row
        is_hidden = is_true(row.get("hidden")) or float(row.get("ht", 15)) < _LEAST_HEIGHT
        self._found.append(Row(self._number, self._cells, is_hidden))
        self._cells, self._last_number = [], self._number

    def start_c(self, cell: Attributes) -> None:
        self._cell, self._has_formula = cell, False
        address = cell.get("r")
        self._column = _column_of(address.rstrip(_DIGITS)) if address else self._column + 1
        if address and "r" not in self._row:
            self._number = _corner(address)[0]

    def start_f(self, _: Attributes) -> None:
        self._has_formula = True
        self.text.clear()

    def end_f(self) -> None:
        self._formula = "".join(self.text)

    def end_c(self) -> None:
        if not self.string and not self._has_formula:
            return
        kind, written = self._cell.get("t", "n"), self.take_string()
        cell = self._value(kind, written) if written else ""
        if self._has_formula and (
            self._is_outdated or (cell == 0 and cells.is_never_zero(self._formula))
        ):
            cell = cells.outdated(cell)
        # An empty text result is valid, as from =IF(...; ""). Any other is missing.
        elif self._has_formula and not written and kind != "str":
            cell = cells.NO_RESULT
        if code := self._styles.of_cells.get(int(self._cell.get("s") or 0)):
            cell = cells.apply_format(cell, number_format(code))
        put(self._cells, self._number, self._column, cell)

    def _value(self, kind: str, written: str) -> cells.Cell:
        if kind == "s":
            return self._strings.get(int(written))
        if kind == "n":
            try:
                return float(written)
            except ValueError:
                return written
        return cells.BOOLEAN if kind == "b" else cells.DATE if kind == "d" else written

    def start_mergecell(self, merged: Attributes) -> None:
        self.layout.merged.add(*_edges(merged["ref"]))

    def start_conditionalformatting(self, formatting: Attributes) -> None:
        self._conditional_ranges = formatting.get("sqref", "")

    def start_cfrule(self, rule: Attributes) -> None:
        if int(rule.get("dxfId", -1)) in self._styles.misleading_styles:
            for reference in self._conditional_ranges.split():
                self.layout.misleadingly_formatted.add(*_edges(reference))


@lru_cache(maxsize=16_384)
def _column_of(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,3}", letters):
        raise ValueError("a cell has an invalid address")
    column = 0
    for letter in letters.upper():
        column = column * 26 + ord(letter) - ord("A") + 1
    return column - 1


def _corner(address: str, row: int = 1, column: int = 0) -> tuple[int, int]:
    """The defaults are for a whole column or row, as in B:B."""
    letters = address.rstrip(_DIGITS)
    return int(address[len(letters) :] or row), _column_of(letters) if letters else column


def _edges(reference: str) -> tuple[int, int, int, int]:
    first, _, last = reference.replace("$", "").partition(":")
    (top, left), (bottom, right) = _corner(first), _corner(last or first, MAX_ROWS, MAX_ROWS)
    return top, bottom, left, right
