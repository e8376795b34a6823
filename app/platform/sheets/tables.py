"""The rows and layout that every kind of file is read into, and the limits that all kinds share."""

from array import array
from collections.abc import Iterator, Sequence, Sized
from typing import NamedTuple

from app.platform.problems import CellFault, cell_fault
from app.platform.sheets.cells import Cell

MAX_ROWS = 1_100_000
MAX_COLUMNS = 500
# Longer text can't be an amount, an id or a name, so it is cut off here.
MAX_CELL_CHARACTERS = 400
MAX_SHEETS = 1_000
MAX_STYLES = 100_000
MAX_RANGES = 500_000


class FileFaultsError(Exception):
    def __init__(self, faults: list[CellFault]) -> None:
        super().__init__(faults)
        self.faults = faults

    def __str__(self) -> str:
        return "\n  ".join(
            ["The file is refused, and nothing was changed.", *map(str, self.faults)]
        )


def unreadable(message: str, row: int | None = None) -> FileFaultsError:
    return FileFaultsError([cell_fault(row, None, message)])


def too_large(row: int | None = None) -> FileFaultsError:
    return unreadable(f"A file may have at most {MAX_ROWS} rows and {MAX_COLUMNS} columns.", row)


def check_count(things: Sized, most: int, name: str) -> None:
    if len(things) > most:
        raise unreadable(f"A workbook may have at most {most} {name}.")


class Row(NamedTuple):
    """A row that is not empty."""

    number: int
    cells: list[Cell]
    is_hidden: bool = False
    # In CSV, how many cells were written, with the empty ones at the end.
    width: int = 0
    # In CSV, the lines of a row that has several.
    lines: Sequence[str] = ()


class Ranges:
    """Rectangles of cells, packed. Rows count from 1 and columns from 0. Bounds are inclusive."""

    def __init__(self) -> None:
        self._edges = array("I")

    def add(self, top: int, bottom: int, left: int, right: int) -> None:
        self._edges.extend((top, bottom, left, right))
        check_count(self, MAX_RANGES, "merged or formatted ranges")

    def __len__(self) -> int:
        return len(self._edges) // 4

    def __iter__(self) -> Iterator[tuple[int, int, int, int]]:
        edges = iter(self._edges)
        return zip(edges, edges, edges, edges, strict=True)


class Layout:
    """What is known of a sheet besides its rows. It is complete only after the last row."""

    def __init__(self, name: str = "", separator: str = "") -> None:
        self.name, self.separator = name, separator
        self.hidden_columns = set[int]()
        self.merged = Ranges()
        # Where a conditional format may show a number as something other than reais.
        self.misleadingly_formatted = Ranges()

    def hide_columns(self, first: int, last: int) -> None:
        self.hidden_columns.update(range(first, min(last + 1, MAX_COLUMNS)))


Table = tuple[Layout, Iterator[Row]]


def clipped(written: str) -> str:
    written = written.strip()
    return written if len(written) <= MAX_CELL_CHARACTERS else f"{written[:MAX_CELL_CHARACTERS]}…"


def put(cells: list[Cell], row: int, column: int, cell: Cell) -> None:
    """Stores a cell in its row. An empty cell is skipped, so it never exceeds a limit."""
    if cell == "":
        return
    if column >= MAX_COLUMNS or row > MAX_ROWS:
        raise too_large(row)
    if column == len(cells):
        cells.append(cell)
    else:
        cells.extend([""] * (column + 1 - len(cells)))
        cells[column] = cell
