"""Reads an Excel 97-2003 workbook with xlrd, keeping only the cells that are not empty."""

import mmap
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, BinaryIO

import xlrd
import xlrd.compdoc

from app.platform.sheets import cells
from app.platform.sheets.formats import built_in, number_format
from app.platform.sheets.tables import (
    MAX_SHEETS,
    Layout,
    Row,
    Table,
    check_count,
    clipped,
    put,
    unreadable,
)

# Unlike the other kinds of file, an XLS file is read whole into memory.
MAX_BYTES = 32 * 1024**2
MAX_CELLS = 2_000_000
MAX_STRINGS = 500_000
MAX_BOOK_RECORDS = 20_000

_UNCALCED = 0x5E
# The smallest visible width, in 256ths of a character, and height, in 20ths of a point.
_LEAST_WIDTH, _LEAST_HEIGHT = 128, 40
# A packed cell: its column, kind and style, and its number or the index of its text.
_CELL = struct.Struct("<BBHd")
_OUTDATED = 0x80
# This is `cells.is_never_zero` for a formula's record: 22 bytes, and then tokens that are
# positive integers or floats, +, *, /, brackets or spaces.
_is_never_zero = re.compile(
    rb".{22}(\x1e(?!\0\0)..|\x1f(?!\0{8}).{7}[\0-\x7f]|[\x03\x05\x06\x12\x15]|\x19\x40..)+",
    re.DOTALL,
).fullmatch


def tables(file: BinaryIO) -> Iterator[Table]:
    """Yields the visible sheets."""
    if file.seek(0, os.SEEK_END) > MAX_BYTES:
        raise unreadable("An XLS file may have at most 32 MiB. Save it as XLSX.")
    with (
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        open(os.devnull, "w") as log,  # noqa: PTH123
    ):
        streams = {entry.name for entry in xlrd.compdoc.CompDoc(content, log).dirlist}
        if "EncryptedPackage" in streams:
            raise unreadable("The workbook has a password. Save it without one.")
        # Spreadsheets always write this stream. Libraries that can't calculate leave it out.
        book = _Book(content, log, is_calculated="\x05SummaryInformation" in streams)
        check_count(book.sheet_names(), MAX_SHEETS, "sheets")
        for index, name in enumerate(book.sheet_names()):
            if not book._sheet_visibility[index]:
                sheet = _Worksheet(book, index, name)
                yield sheet.layout(), sheet.rows()


class _Book(xlrd.Book):  # type: ignore[misc]
    """Inspects each record as xlrd reads it, since xlrd can't tell a formula from a value."""

    def __init__(self, content: mmap.mmap, log: object, is_calculated: bool) -> None:
        super().__init__()
        self.is_calculated = is_calculated
        self.is_outdated = False
        # The record of the cell that is being read, if that is a formula.
        self.formula = b""
        self._remaining: float = MAX_BOOK_RECORDS
        # Some exporters list a sector twice, which spreadsheets accept.
        self.biff2_8_load(
            file_contents=content,
            logfile=log,
            formatting_info=True,
            on_demand=True,
            ignore_workbook_corruption=True,
        )
        self.biff_version = self.getbof(xlrd.biffh.XL_WORKBOOK_GLOBALS)
        self.parse_globals()
        self._remaining = float("inf")
        own = {one.format_key: one.format_str for one in self.format_list}
        self.codes = [own.get(xf.format_key) or built_in(xf.format_key) for xf in self.xf_list]

    def handle_name(self, _: bytes) -> None:
        """Names are not needed, and xlrd fails on the formulas of some."""

    def get_record_parts(self) -> tuple[int, int, bytes]:
        code, length, data = super().get_record_parts()
        self._remaining -= 1
        is_long = code == xlrd.biffh.XL_SST and int.from_bytes(data[4:8], "little") > MAX_STRINGS
        if is_long or self._remaining < 0:
            raise unreadable("The XLS file has too many texts or styles. Save it as XLSX.")
        if code in xlrd.biffh.XL_FORMULA_OPCODES:
            self.formula = data
        self.is_outdated |= code == _UNCALCED
        return code, length, data


class _Worksheet(xlrd.sheet.Sheet):  # type: ignore[misc]
    """Stores only the filled cells. xlrd's own sheet would fill the gaps between them."""

    def __init__(self, book: _Book, index: int, name: str) -> None:
        book._position, book.is_outdated = book._sh_abs_posn[index], False
        book.getbof(xlrd.biffh.XL_WORKSHEET)
        super().__init__(book, book._position, name, index)
        self._packed: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._texts: list[str] = []
        self._count = 0
        self.put_cell = self._keep
        self.read(book)

    def _keep(self, row: int, column: int, kind: int | None, value: Any, style: int) -> None:
        book = self.book
        formula, book.formula = book.formula, b""
        is_missing = not value and (not book.is_calculated or bool(_is_never_zero(formula)))
        is_outdated = bool(formula) and (book.is_outdated or is_missing)
        if value == "" and not is_outdated:
            return
        self._count += 1
        if self._count > MAX_CELLS:
            raise unreadable(f"An XLS sheet may have at most {MAX_CELLS} cells. Save it as XLSX.")
        if kind == xlrd.XL_CELL_TEXT:
            self._texts.append(value)
            value = len(self._texts) - 1
        flags = (kind or xlrd.XL_CELL_NUMBER) | _OUTDATED * is_outdated
        self._packed[row] += _CELL.pack(column, flags, style, value)

    def _pass_over(self, *_: object) -> None:
        """There is no grid to tidy, and links, drawings and comments are not needed."""

    tidy_dimensions = handle_hlink = handle_quicktip = _pass_over
    handle_obj = handle_txo = handle_note = _pass_over

    def layout(self) -> Layout:
        layout = Layout(self.name)
        for column, info in self.colinfo_map.items():
            if info.hidden or info.width < _LEAST_WIDTH:
                layout.hide_columns(column, column)
        for top, below, left, beyond in self.merged_cells:
            layout.merged.add(top + 1, below, left, beyond - 1)
        return layout

    def rows(self) -> Iterator[Row]:
        for index in sorted(self._packed):
            row: list[cells.Cell] = []
            for column, flags, style, value in _CELL.iter_unpack(self._packed.pop(index)):
                cell = self._value(flags & ~_OUTDATED, value)
                cell = cells.outdated(cell) if flags & _OUTDATED else cell
                put(
                    row,
                    index + 1,
                    column,
                    cells.apply_format(cell, number_format(self.book.codes[style])),
                )
            if row:
                info = self.rowinfo_map.get(index)
                is_flat = info and info.height < _LEAST_HEIGHT and info.height_mismatch
                yield Row(index + 1, row, bool(is_flat or (info and info.hidden)))

    def _value(self, kind: int, value: float) -> cells.Cell:
        if kind == xlrd.XL_CELL_TEXT:
            return clipped(self._texts[int(value)])
        if kind == xlrd.XL_CELL_ERROR:
            return str(xlrd.error_text_from_code.get(int(value), "#N/A"))
        return cells.BOOLEAN if kind == xlrd.XL_CELL_BOOLEAN else value
