"""Turns HR's spreadsheet into employees and their cards."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from app.fields import CardToken, ExternalId, Name
from app.problems import CellFault
from app.sheets import cells, people
from app.sheets.reading import Sheet, unreadable

MAX_ROWS = 100_000

_CARD = ("card token", "token", "card", "cartao", "token do cartao", "token cartao")
_COLUMNS = {
    **people.CPF,
    **dict.fromkeys(people.NAME, "name"),
    **dict.fromkeys(people.STAFF_NUMBER, "external_id"),
    **dict.fromkeys(_CARD, "card_token"),
}


class Entry(NamedTuple):
    """An employee with several cards has a row for each."""

    row: int
    cpf: str
    name: str
    external_id: str
    card_token: str


class EnrolmentSheet(NamedTuple):
    entries: list[Entry]
    faults: list[CellFault]
    titles: dict[str, str]


def _as(field: Any, optional: bool) -> Callable[[cells.Cell], str]:
    adapter = TypeAdapter[str](field)

    def read(cell: cells.Cell) -> str:
        written = " ".join(cells.text(cell).split())
        if not isinstance(cell, str) and cell >= 10**15:
            raise ValueError("has lost digits as a number: format the column as text")
        try:
            return "" if optional and not written else adapter.validate_python(written)
        except ValidationError as error:
            raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None

    return read


def read_enrolment_sheet(content: bytes) -> EnrolmentSheet:
    sheet = Sheet(content, _COLUMNS, "CPF")
    if "name" not in sheet.columns:
        sheet.fault(sheet.header_row, None, "has no column of names")
    for column in sheet.unknown:
        if {"card", "cartao", "token"} & set(cells.words(sheet.title(column)).split()):
            sheet.fault(sheet.header_row, column, "name it card_token if it has cards, or remove it")
    sheet.stop_on_faults()
    readers = {
        "CPF": cells.cpf,
        "name": _as(Name, optional=False),
        "external_id": _as(ExternalId, optional=True),
        "card_token": _as(CardToken, optional=True),
    }
    entries: list[Entry] = []
    for row in sheet.rows():
        values = [
            sheet.read(row, sheet.columns[name], read) if name in sheet.columns else ""
            for name, read in readers.items()
        ]
        if None not in values:
            entries.append(Entry(row[0], *map(str, values)))
        if len(entries) > MAX_ROWS:
            raise unreadable(f"A file may enrol at most {MAX_ROWS} employees.")
    _check_repeats(sheet, entries)
    if not entries and not sheet.faults:
        raise unreadable("The file has no employees.")
    titles = {name: sheet.title(column) for name, column in sheet.columns.items()}
    return EnrolmentSheet(entries, sheet.faults, titles)


def _check_repeats(sheet: Sheet, entries: list[Entry]) -> None:
    seen: dict[tuple[str, str], Entry] = {}
    for entry in entries:
        first = seen.setdefault(("CPF", entry.cpf), entry)
        if (first.name, first.external_id) != (entry.name, entry.external_id):
            message = f"row {first.row} has this CPF, with another name or staff number"
            sheet.fault(entry.row, sheet.columns["CPF"], message)
        for column in ("external_id", "card_token"):
            if value := getattr(entry, column):
                first = seen.setdefault((column, value), entry)
                if first.cpf != entry.cpf:
                    message = f"row {first.row} has this too, with another CPF"
                    sheet.fault(entry.row, sheet.columns[column], message)
