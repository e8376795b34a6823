"""Finds the table in a CSV file or a workbook, and collects its faults by row and column."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, compress, count, islice, pairwise
from pathlib import Path
from typing import BinaryIO, TypeVar

from app.platform.problems import MAX_CELL_FAULTS, CellFault, cell_fault
from app.platform.sheets import delimited, ods, units, xls, xlsx
from app.platform.sheets.cells import (
    Cell,
    Doubtful,
    has_cpf,
    has_cpf_and_amount,
    is_labelled_footer,
    is_number,
    stored,
    text,
    words,
)
from app.platform.sheets.tables import MAX_ROWS, FileFaultsError, Layout, Row, Table, unreadable
from app.platform.sheets.zipped_xml import Package

__all__ = ["IGNORED", "FileFaultsError", "Row", "Sheet", "open_sheet", "unreadable"]

# The header is among this many rows that are not empty.
HEADER_ROWS = 50
# Cells are counted from each row's first column to its last filled one.
MAX_CELLS = 50_000_000
# The meaning of a column that is allowed in the table, but is not read.
IGNORED = ""

Value = TypeVar("Value")


@contextmanager
def open_sheet(file: Path, meanings: Mapping[str, str], key: str) -> Iterator["Sheet"]:
    """Opens the table whose header row has the `key` column.

    `meanings` maps each known header, as `cells.words` normalizes it, to the column's meaning.
    """

    def header_score(rows: Iterator[Row]) -> int:
        return _find_header(rows, meanings, key)[0]

    with file.open("rb") as content:
        tables = _tables(content, header_score)
        try:
            yield Sheet(tables, meanings, key)
        finally:
            tables.close()


class Sheet:
    """A table that is read once, from top to bottom."""

    def __init__(self, tables: Iterator[Table], meanings: Mapping[str, str], key: str) -> None:
        self._meanings, self._key = meanings, key
        # The sheet and row of a CPF and an amount in a sheet with no header. It is set once all
        # rows are read.
        self.record_without_header: tuple[str, int] | None = None
        self._tables = self._with_headers(tables)
        if not (table := next(self._tables, None)):
            raise unreadable(f"No row near the top is a header with a column named {key}.")
        self._layout, at, top, rest = table
        self.rows_above, self._header = top[:at], top[at]
        self._rows = chain(top[at + 1 :], rest)
        self.header_row = self._header.number
        # The table's first column. In a workbook, it need not be column A.
        self.left = 0 if self._layout.separator else min(_filled(r)[0] for r in top[: at + 1])
        self.faults: list[CellFault] = []
        self.columns: dict[str, int] = {}
        # The columns that have a meaning, or have already been reported for having none.
        self._known = set[int]()
        for index, title in enumerate(self._header.cells):
            if (meaning := meanings.get(words(title))) is not None:
                self._known.add(index)
            if meaning and self.columns.setdefault(meaning, index) != index:
                first = self.title(self.columns[meaning])
                self.fault(self.header_row, index, f"means the same as the column {first}")
        self._money: list[int] = []
        self._in_centavos = False
        # Checks for the columns whose cells may name a currency or a unit.
        self._unit_checks: dict[int, Callable[[Cell], None]] = {}
        # For each doubtful column, the fault to report once it turns out to hold a value.
        self._doubts: dict[int, str] = {}
        self._is_record = bytearray(MAX_ROWS + 1)

    def columns_named(self, names: Sequence[str]) -> list[int]:
        return [c for c, title in enumerate(self._header.cells) if words(title) in names]

    def unknown_columns(self, row: Row | None = None) -> list[int]:
        """Lists the columns with no meaning in which the row (or the header) is not blank or 0."""
        filled = compress(count(), (row or self._header).cells)
        return [column for column in filled if column not in self._known]

    def name_column(self, column: int, meaning: str) -> None:
        self._known.add(column)
        self.columns[meaning] = column

    def refuse_column(self, column: int, message: str) -> None:
        self._known.add(column)
        self.fault(self.header_row, column, message)

    def expect_money(
        self, columns: Iterable[int], names: Iterable[str] = (), in_centavos: bool = False
    ) -> None:
        """Checks that these columns are in the right unit. Their headers may mention `names`."""
        self._money, self._in_centavos = list(columns), in_centavos
        for column in self._money:
            try:
                units.check_note(self.title(column), names, in_centavos)
            except ValueError as error:
                self._doubts[column] = str(error)
        for column in self.columns_named(units.CURRENCY_COLUMNS):
            self._unit_checks[column] = units.check_currency
        for column in self.columns_named(units.UNIT_COLUMNS):
            self._unit_checks[column] = partial(units.check_unit, in_centavos=in_centavos)
        for row, below in pairwise([*self.rows_above, self._header]):
            self._check_free_text(row, self._money, is_labels=any(map(is_number, below.cells)))

    def must_be_visible(self, columns: Iterable[int]) -> None:
        for column in self._layout.hidden_columns.intersection(columns):
            self._doubts[column] = "is a hidden column that is not empty: show it or delete it"

    def is_another_header(self, row: Row) -> bool:
        """Reports a second header as a fault, since its rows would be read by the first header."""
        if found := self._key in (self._meanings.get(words(cell)) for cell in {*row.cells}):
            self.fault(
                row.number, None, "is a second header that differs: send a file for each table"
            )
        return found

    def lone_text(self, row: Row) -> str:
        """Returns the row's text if only its first column is filled, as in a heading or footer."""
        first, *rest = _filled(row)
        is_lone = not rest and first <= self.left and not is_number(row.cells[first])
        return text(row.cells[first]) if is_lone else ""

    def rows(self, column: int, is_typical: Callable[[Cell], bool]) -> Iterator[Row]:
        """Yields the rows below the header, each padded to at least the header's width.

        `is_typical` recognizes a record's cell in `column`. That reveals a record which a stray
        quotation mark has pulled into the row before it.
        """
        header, separator, remaining = self._header, self._layout.separator, MAX_CELLS
        width = len(header.cells)
        for row in (*self.rows_above, header):
            self._check_quotes(row, column, is_typical)
        for row in self._rows:
            cells = row.cells
            if (remaining := remaining - max(len(cells), width)) < 0:
                raise unreadable(f"A table may span at most {MAX_CELLS} cells.")
            if row.lines:
                self._check_quotes(row, column, is_typical)
            if cells == header.cells:
                continue
            faults = len(self.faults)
            if is_labelled_footer(cells):
                pass
            # With commas as separators, even an empty extra cell shows that a decimal comma has
            # split an amount.
            elif separator and (row.width if separator == "," else len(cells)) > header.width:
                self.fault(
                    row.number, None, "has more cells than the header: quote those with commas"
                )
            elif len(cells) < width:
                yield row._replace(cells=cells + [""] * (width - len(cells)))
            else:
                yield row
            if not self._is_record[row.number] and self._money and len(self.faults) == faults:
                self._check_free_text(row)
            if len(self.faults) >= MAX_CELL_FAULTS:
                break
        self._check_ranges()
        self._check_other_sheets()

    def read(
        self, row: Row, column: int, meaning: Callable[[Cell], Value], as_stored: bool = False
    ) -> Value | None:
        """Reads a cell with `meaning`. If the cell is faulty, records that and returns None."""
        cell = stored(row.cells[column]) if as_stored else row.cells[column]
        try:
            if isinstance(cell, Doubtful):
                raise ValueError(cell.cause)
            value = meaning(cell)
        except ValueError as error:
            self.fault(row.number, column, str(error))
            return None
        if value and column in self._doubts:
            self.fault(self.header_row, column, self._doubts.pop(column))
        return value

    def mark_record(self, row: Row, counts: bool = True) -> None:
        """Marks the row as a record. If it `counts`, it must be visible and in the right unit."""
        self._is_record[row.number] = 1
        if counts and row.is_hidden:
            self.fault(row.number, None, "is a hidden or filtered row: show it or delete it")
        for column, check in self._unit_checks.items() if counts else ():
            # A unit column often names a company's branch, so a doubtful cell is harmless there.
            if check is units.check_currency or not isinstance(row.cells[column], Doubtful):
                self.read(row, column, check)

    def title(self, column: int) -> str:
        titles = self._header.cells
        written = " ".join(text(titles[column]).split()) if column < len(titles) else ""
        return written or f"column {column + 1}"

    def fault(self, row: int | None, column: int | None, message: str) -> None:
        if len(self.faults) < MAX_CELL_FAULTS:
            title = None if column is None else self.title(column)
            self.faults.append(cell_fault(row, title, message))

    def stop_on_faults(self) -> None:
        if self.faults:
            self._check_other_sheets()
            raise FileFaultsError(self.faults)

    def _with_headers(
        self, tables: Iterator[Table]
    ) -> Iterator[tuple[Layout, int, list[Row], Iterator[Row]]]:
        for layout, rows in tables:
            named, at, top = _find_header(rows, self._meanings, self._key)
            if named:
                yield layout, at, top, rows
            elif record := next((row for row in top if has_cpf_and_amount(row.cells)), None):
                self.record_without_header = layout.name, record.number

    def _check_free_text(
        self, row: Row, headings: Sequence[int] = (), is_labels: bool = False
    ) -> None:
        column = units.naming_another_unit(row.cells, headings, is_labels, self._in_centavos)
        if column is not None:
            message = f'says "{text(row.cells[column])[:60]}", which {units.ANOTHER_UNIT}'
            self.fault(row.number, column if column in headings else None, message)

    def _check_quotes(self, row: Row, column: int, is_typical: Callable[[Cell], bool]) -> None:
        lines = (line.split(self._layout.separator) for line in row.lines)
        records = sum(is_typical(c.strip('" \r\n')) for line in lines for c in line[column:][:1])
        if records > sum(map(is_typical, row.cells[column:][:1])):
            raise unreadable("has a stray quotation mark (it takes in the next row)", row.number)

    def _check_ranges(self) -> None:
        """Refuses merged cells, which can hide a record's value, and misleading formats."""
        has_record, columns = self._is_record.find, sorted(self.columns.values())
        for top, bottom, left, right in self._layout.merged:
            for column in (column for column in columns if left <= column <= right):
                if has_record(1, top + (column == left), bottom + 1) >= 0:
                    self.fault(top, column, "is merged with other cells: unmerge them")
                    break
        for top, bottom, left, right in self._layout.misleadingly_formatted:
            for column in (column for column in self._money if left <= column <= right):
                if (row := has_record(1, top, bottom + 1)) >= 0:
                    message = "has a conditional format that may show another number: remove it"
                    self.fault(row, column, message)

    def _check_other_sheets(self) -> None:
        if others := [layout.name for layout, *_ in self._tables]:
            names = ", ".join([self._layout.name, *others[:10]])
            raise unreadable(
                f"Several sheets have a column named {self._key}: {names}. Send only one."
            )


def _filled(row: Row) -> list[int]:
    return [column for column, cell in enumerate(row.cells) if cell != ""]


def _find_header(
    rows: Iterator[Row], meanings: Mapping[str, str], key: str
) -> tuple[int, int, list[Row]]:
    """Finds the first row that names the key column and another, or else the key alone.

    A row with a CPF in it is a title, and not a header. Returns how many columns the header names,
    its index among the rows that were read, and those rows.
    """
    top: list[Row] = []
    lone = None
    for row in islice(rows, HEADER_ROWS):
        top.append(row)
        named = [meanings[name] for name in map(words, row.cells) if name in meanings]
        if key in named and not any(map(has_cpf, row.cells)):
            if len(named) > 1:
                return len(named), len(top) - 1, top
            lone = lone or (1, len(top) - 1, top)
    return lone or (0, 0, top)


def _tables(
    content: BinaryIO, header_score: Callable[[Iterator[Row]], int]
) -> Generator[Table, None, None]:
    """Detects the kind of file from its content, since its name may be wrong."""
    start = content.read(4)
    content.seek(0)
    if start == b"%PDF":
        raise unreadable("This is a PDF. Send the spreadsheet that it was made from.")
    if start not in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        yield from delimited.tables(content, header_score)
        return
    with _damage_refused():
        for layout, rows in _zipped(content) if start[0:2] == b"PK" else xls.tables(content):
            yield layout, _undamaged(rows)


def _zipped(content: BinaryIO) -> Iterator[Table]:
    with Package(content) as package:
        if "content.xml" in package.parts:
            yield from ods.tables(package)
        elif "_rels/.rels" in package.parts or "xl/workbook.xml" in package.parts:
            yield from xlsx.tables(package)
        else:
            raise ValueError("it is a zip of something else")


def _undamaged(rows: Iterator[Row]) -> Iterator[Row]:
    with _damage_refused():
        yield from rows


@contextmanager
def _damage_refused() -> Iterator[None]:
    """Turns any error into a refusal: a damaged zip, XML part or value fails in many ways."""
    try:
        yield
    except (FileFaultsError, MemoryError):
        raise
    except Exception as error:
        cause = str(error)[:100]
        raise unreadable(f"The workbook can't be opened ({cause}). Save it as XLSX.") from None
