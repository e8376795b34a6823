"""Turns HR's spreadsheet into employees and their cards."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from app.fields import CardToken, ExternalId, Name
from app.problems import CellFault
from app.sheets import cells, people
from app.sheets.reading import Sheet, unreadable

MAX_ROWS = 100_000

# What accents become when a file is in an old Mac's or DOS's encoding, or in a mix.
_GARBLED = "(?-i:[\u2039\u203a\u2021\u2020\u02c6\u2030\u0192\u201e\u201a\xa1-\xa9\xb5\xc6])"
_NO_TOKEN = r"^(sim|n[aã]o|yes|no|x|n/?[ad]|([0-9][ .-]?){13,19})$"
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


def _as(field: Any, wanted: str, never: str, optional: bool = True) -> Callable[[cells.Cell], str]:
    adapter = TypeAdapter[str](field)

    def read(cell: cells.Cell) -> str:
        written = cells.identifier(cell)
        with suppress(ValidationError):
            if not re.search(never, written, re.IGNORECASE):
                return "" if optional and not written else adapter.validate_python(written)
        raise ValueError(wanted)

    return read


def read_enrolment_sheet(content: bytes) -> EnrolmentSheet:
    sheet = Sheet(content, _COLUMNS, "CPF")
    if "name" not in sheet.columns:
        sheet.fault(sheet.header_row, None, "has no column of names")
    for column in sheet.unknown:
        if {"card", "cartao", "token"} & set(cells.words(sheet.title(column)).split()):
            sheet.fault(
                sheet.header_row, column, "name it card_token if it has cards, or remove it"
            )
    sheet.stop_on_faults()
    readers = {
        "CPF": cells.cpf,
        "name": _as(
            Name, "must be a name: if it looks right, save the file as CSV UTF-8", _GARBLED, False
        ),
        "external_id": _as(ExternalId, "may have at most 128 characters", "(?!)"),
        "card_token": _as(
            CardToken, "must be the processor's token, and no card number", _NO_TOKEN
        ),
    }
    entries: list[Entry] = []
    for row in sheet.rows():
        if _is_remark(row[1]):
            continue
        values = [
            sheet.read(row, sheet.columns[name], read) if name in sheet.columns else ""
            for name, read in readers.items()
        ]
        # An external id goes into events, which carry no CPF.
        if values[2] and re.sub("[^0-9]", "", values[2]).zfill(11) == values[0]:
            values[2] = ""
        if None not in values:
            entries.append(Entry(row[0], *map(str, values)))
        if len(entries) > MAX_ROWS:
            raise unreadable(f"A file may enrol at most {MAX_ROWS} employees.")
    _check_repeats(sheet, entries)
    if not entries and not sheet.faults:
        raise unreadable("The file has no employees.")
    titles = {name: sheet.title(column) for name, column in sheet.columns.items()}
    return EnrolmentSheet(entries, sheet.faults, titles)


def _is_remark(row: list[cells.Cell]) -> bool:
    """A count or a dated footer. A lone name is an employee who lacks a CPF."""
    if any(map(cells.has_cpf, row)):
        return False
    first, *rest = (cell for cell in row if cell != "")
    is_dated = not rest and re.search("[a-z] .*[0-9]", cells.words(first))
    return cells.says_total(first) or bool(is_dated)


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
