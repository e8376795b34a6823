"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """Text is quoted, so that a program that splits at semicolons finds no new cell in it."""
    content = io.StringIO()
    writer = csv.writer(content, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_inert(cell) for cell in row] for row in rows)
    return content.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@", "'"))
    return f"'{cell}" if is_formula else cell
