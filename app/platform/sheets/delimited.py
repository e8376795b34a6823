"""Reads CSV text with any of the usual separators, a row at a time."""

import csv
import re
from collections.abc import Callable, Iterator
from io import TextIOWrapper
from typing import BinaryIO, TextIO

import charset_normalizer

from app.platform.sheets.cells import SAVE_AS_UTF_8, Cell, has_cpf
from app.platform.sheets.tables import (
    MAX_COLUMNS,
    MAX_ROWS,
    Layout,
    Row,
    Table,
    clipped,
    too_large,
    unreadable,
)

MAX_ROW_CHARACTERS = 250_000

_SAMPLE_BYTES = 1024 * 1024
_MARKUP = re.compile(
    r"\s*(<(\?xml|!doctype|!--|html|head|meta|style|body|div|table|\w*:?workbook)|mime-version:)",
    re.IGNORECASE,
).match


def tables(file: BinaryIO, header_score: Callable[[Iterator[Row]], int]) -> Iterator[Table]:
    """Yields the file's only table, split at the separator with the highest `header_score`."""
    with TextIOWrapper(file, _encoding(_sample(file)), "replace", newline="") as content:
        content.seek(0)
        if _MARKUP(content.read(1_000).lstrip("\ufeff")):
            raise unreadable(
                "This is HTML or XML, whatever its name. Open it in a spreadsheet, "
                "and save it as XLSX."
            )
        separator = max(";\t,|", key=lambda one: header_score(_rows(content, one, strict=False)))
        yield Layout(separator=separator), _rows(content, separator, strict=True)


def _sample(file: BinaryIO) -> bytes:
    """Returns the first block that is not plain ASCII, which may be far into the file."""
    while block := file.read(_SAMPLE_BYTES):
        if b"\0" in block[:20]:
            return block
        if not block.isascii():
            return block + file.readline(_SAMPLE_BYTES)
    return b""


def _encoding(sample: bytes) -> str:
    is_wide = b"\0" in sample[:20]
    matches = charset_normalizer.from_bytes(
        sample,
        cp_isolation=["utf_16", "utf_16_le", "utf_16_be"] if is_wide else ["utf_8", "cp1252"],
        threshold=10,
        preemptive_behaviour=False,
    )
    if not matches:
        raise unreadable(f"This is not a workbook. If it is text, it {SAVE_AS_UTF_8}.")
    # UTF-8 wins whenever it fits, since text is never valid UTF-8 by chance. The library would rank
    # it lower for a rare sign such as U+2212.
    return "utf_8_sig" if any(m.encoding == "utf_8" for m in matches) else matches[0].encoding


def _rows(content: TextIO, separator: str, strict: bool) -> Iterator[Row]:
    number, remaining, lines = 1, MAX_ROW_CHARACTERS, list[str]()

    def each_line() -> Iterator[str]:
        nonlocal remaining
        while line := content.readline(remaining + 1):
            if (remaining := remaining - len(line)) < 0:
                message = f"A row may have at most {MAX_ROW_CHARACTERS} characters."
                raise unreadable(message, number)
            lines.append(line)
            yield line

    content.seek(0)
    records = csv.reader(each_line(), delimiter=separator, strict=strict, skipinitialspace=True)
    try:
        for record in records:
            if len(lines) > 1 and any(has_cpf(cell) for cell in record if "\n" in cell):
                raise csv.Error("it takes in the next row")
            if number > MAX_ROWS:
                raise too_large()
            if "".join(record).strip():
                if strict and "".join(record[MAX_COLUMNS:]).strip():
                    raise too_large(number)
                cells: list[Cell] = [clipped(cell) for cell in record[:MAX_COLUMNS]]
                while cells and cells[-1] == "":
                    cells.pop()
                yield Row(number, cells, False, len(record), lines[:] if len(lines) > 1 else ())
            number, remaining = number + 1, MAX_ROW_CHARACTERS
            lines.clear()
    except csv.Error as error:
        if strict:
            raise unreadable(f"has a stray quotation mark ({error})", number) from None
