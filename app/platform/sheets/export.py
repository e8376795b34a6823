"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """Quotes all text, so that a program which splits at semicolons keeps each cell whole."""
    content = io.StringIO()
    writer = csv.writer(content, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_inert(cell) for cell in row] for row in rows)
    return content.getvalue()


def _inert(cell: object) -> object:
    """Escapes text that begins like a formula, which a spreadsheet would run."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@", "'"))
    return f"'{cell}" if is_formula else cell
