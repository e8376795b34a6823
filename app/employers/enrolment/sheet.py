"""Turns HR's spreadsheet into employees and their cards."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from app.cards.ids import CardToken
from app.employers import headers
from app.platform.fields import ExternalId, Name
from app.platform.problems import CellFault
from app.platform.sheets import cells
from app.platform.sheets.reading import Row, Sheet, open_sheet, unreadable

MAX_ROWS = 100_000
# In a real file of MAX_ROWS rows, the names, staff numbers and tokens take about half of this.
MAX_TEXT_BYTES = 48 * 1024**2

_NO_TOKEN = r"^(sim|n[aã]o|yes|no|x|n/?[ad]|([0-9][ .-]?){13,19})$"
_CARD = ("card token", "token", "card", "cartao", "token do cartao", "token cartao")
_COLUMNS = {
    **headers.CPF,
    **dict.fromkeys(headers.NAME, "name"),
    **dict.fromkeys(headers.STAFF_NUMBER, "external_id"),
    **dict.fromkeys(_CARD, "card_token"),
}


class EnrolmentRow(NamedTuple):
    """An employee with several cards has a row for each."""

    row: int
    cpf: str
    name: str
    external_id: str
    card_token: str


class EnrolmentSheet(NamedTuple):
    records: list[EnrolmentRow]
    faults: list[CellFault]
    titles: dict[str, str]


_NAMES, _EXTERNAL_IDS, _CARD_TOKENS = map(TypeAdapter[str], (Name, ExternalId, CardToken))


def _valid(field: TypeAdapter[str], written: str, wanted: str) -> str:
    try:
        return field.validate_python(written)
    except ValidationError:
        raise ValueError(wanted) from None


def _plain_text(most: int) -> str:
    return f"may have at most {most} characters, and no control characters"


def _name(cell: cells.Cell) -> str:
    if not (written := cells.label(cell)):
        raise ValueError("has no name")
    if cells.is_garbled(written):
        raise ValueError(f"has a character that is not used in names, or {cells.SAVE_AS_UTF_8}")
    return _valid(_NAMES, written, _plain_text(200))


def _external_id(cell: cells.Cell) -> str:
    written = cells.identifier(cell)
    return written and _valid(_EXTERNAL_IDS, written, _plain_text(128))


def _card_token(cell: cells.Cell) -> str:
    written, wanted = cells.identifier(cell), "must be the processor's token, and no card number"
    if re.search(_NO_TOKEN, written, re.IGNORECASE):
        raise ValueError(wanted)
    return written and _valid(_CARD_TOKENS, written, wanted)


_READERS = {"CPF": cells.cpf, "name": _name, "external_id": _external_id, "card_token": _card_token}


def read_enrolment_sheet(file: Path) -> EnrolmentSheet:
    with open_sheet(file, _COLUMNS, "CPF") as sheet:
        _check_header(sheet)
        records = list(_records(sheet))
    _check_repeats(sheet, records)
    if not records and not sheet.faults:
        raise unreadable("The file has no employees.")
    titles = {name: sheet.title(column) for name, column in sheet.columns.items()}
    return EnrolmentSheet(records, sheet.faults, titles)


def _check_header(sheet: Sheet) -> None:
    if "name" not in sheet.columns:
        sheet.fault(sheet.header_row, None, "has no column of names")
    for column in sheet.unknown_columns():
        title = sheet.title(column)
        if {"card", "cartao", "token"} & set(cells.words(title).split()):
            sheet.refuse_column(column, "name it card_token if it has cards, or remove it")
        # A garbled header could be the cards or the staff numbers. The í of Mac Roman is read as an
        # apostrophe.
        elif cells.is_garbled(title) or "r\u2019c" in title:
            sheet.refuse_column(column, cells.SAVE_AS_UTF_8)
    sheet.must_be_visible(c for name, c in sheet.columns.items() if name == "card_token")
    sheet.stop_on_faults()


def _records(sheet: Sheet) -> Iterator[EnrolmentRow]:
    count = size = 0
    for row in sheet.rows(sheet.columns["CPF"], cells.is_cpf):
        if _is_remark(row):
            continue
        sheet.mark_record(row)
        values = [
            sheet.read(row, sheet.columns[name], read) if name in sheet.columns else ""
            for name, read in _READERS.items()
        ]
        # A staff number that equals the CPF is dropped, so that the CPF is not stored again.
        if values[2] and re.sub("[^0-9]", "", values[2]).zfill(11) == values[0]:
            values[2] = ""
        if None not in values:
            count, size = count + 1, size + sum(map(sys.getsizeof, values[1:]))
            yield EnrolmentRow(row.number, *map(str, values))
        if count > MAX_ROWS:
            raise unreadable(f"A file may enrol at most {MAX_ROWS} employees.")
        if size > MAX_TEXT_BYTES:
            raise unreadable("The file's names and ids take too much memory in total. Split it.")


def _is_remark(row: Row) -> bool:
    """Whether the row is a count or a dated footer. A name alone is an employee with no CPF."""
    first, *rest = (cell for cell in row.cells if cell != "")
    if any(map(cells.has_cpf, {first, *rest})):
        return False
    is_dated = not rest and re.search("[a-z] .*[0-9]", cells.words(first))
    return cells.says_total(first) or bool(is_dated)


def _check_repeats(sheet: Sheet, records: list[EnrolmentRow]) -> None:
    seen: defaultdict[str, dict[str, EnrolmentRow]] = defaultdict(dict)
    for record in records:
        first = seen["CPF"].setdefault(record.cpf, record)
        if (first.name, first.external_id) != (record.name, record.external_id):
            message = f"row {first.row} has this CPF, with another name or staff number"
            sheet.fault(record.row, sheet.columns["CPF"], message)
        for column in ("external_id", "card_token"):
            if value := getattr(record, column):
                first = seen[column].setdefault(value, record)
                if first.cpf != record.cpf:
                    message = f"row {first.row} has this too, with another CPF"
                    sheet.fault(record.row, sheet.columns[column], message)
