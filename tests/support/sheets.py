"""Writes small spreadsheets of each kind, and reads them as an upload is read."""

import io
import zipfile
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import openpyxl
import xlsxwriter
import xlwt

from app.employers.enrolment.sheet import read_enrolment_sheet
from app.employers.funding.sheet import read_funding_sheet, unpack
from app.merchants.reconciliation.sheet import read_clearing_file
from app.platform.sheets.reading import FileFaultsError

POCKETS = {
    "meal": "Refeição",
    "food": "Alimentação",
    "health": "Saúde",
    "mobility": "Mobilidade",
    "free": "Saldo livre",
}
A, B = "529.982.247-25", "001.234.567-97"


class Shown(NamedTuple):
    value: object
    format: str = "General"


def funding(content):
    """The credits, or else the faults."""

    def read(file):
        sheet = read_funding_sheet(file, POCKETS)
        return sheet.faults or [line[:3] for part in sheet.slices for line in unpack(part)]

    return _read(read, content)


def enrolment(content):
    """Each CPF, name, staff number and card, or else the faults."""

    def read(file):
        sheet = read_enrolment_sheet(file)
        return sheet.faults or [entry[1:] for entry in sheet.records]

    return _read(read, content)


def clearing(content):
    """Each id and amount, or else the faults."""
    return _read(lambda file: [line[1:3] for line in read_clearing_file(file)], content)


def _read(read, content):
    with NamedTemporaryFile() as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        try:
            return read(Path(file.name))
        except FileFaultsError as error:
            return error.faults


def _cells(rows):
    for row, values in enumerate(rows):
        for column, value in enumerate(values):
            if value is not None:
                yield row, column, *(value if isinstance(value, Shown) else Shown(value))


# In all three, rows and columns count from 0, and `merge` is the top, bottom, left and right.
def by_openpyxl(*sheets, hide_rows=(), hide_columns=(), merge=None):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row, column, value, shown in _cells(rows):
            sheet.cell(row + 1, column + 1, value).number_format = shown
    for row in hide_rows:
        sheet.row_dimensions[row + 1].hidden = True
    for column in hide_columns:
        sheet.column_dimensions[chr(ord("A") + column)].hidden = True
    if merge:
        top, bottom, left, right = (edge + 1 for edge in merge)
        sheet.merge_cells(None, top, left, bottom, right)
    book.save(content := io.BytesIO())
    return content.getvalue()


def by_xlsxwriter(*sheets, hide_rows=(), hide_columns=(), merge=None, then=None):
    with xlsxwriter.Workbook(content := io.BytesIO(), {"in_memory": True}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            if merge:
                sheet.merge_range(merge[0], merge[2], merge[1], merge[3], "")
            for row, column, value, shown in _cells(rows):
                sheet.write(row, column, value, book.add_format({"num_format": shown}))
        for row in hide_rows:
            sheet.set_row(row, options={"hidden": True})
        for column in hide_columns:
            sheet.set_column(column, column, options={"hidden": True})
        if then:
            then(book, sheet)
    return content.getvalue()


def by_xlwt(*sheets, hide_rows=(), hide_columns=(), merge=None):
    book = xlwt.Workbook()
    for index, rows in enumerate(sheets):
        sheet = book.add_sheet(f"Sheet{index}")
        for row, column, value, shown in _cells(rows):
            content = xlwt.Formula(value[1:]) if str(value).startswith("=") else value
            sheet.write(row, column, content, xlwt.easyxf(num_format_str=shown))
    for row in hide_rows:
        sheet.row(row).hidden = True
    for column in hide_columns:
        sheet.col(column).hidden = True
    if merge:
        sheet.merged_ranges.append(merge)
    book.save(content := io.BytesIO())
    return content.getvalue()


def zipped(parts):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, part in parts.items():
            archive.writestr(name, part)
    return content.getvalue()


def edited(workbook, name, edit):
    """With the text of one part changed."""
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        parts = {part: archive.read(part).decode() for part in archive.namelist()}
    changed = edit(parts[name])
    assert changed != parts[name]
    return zipped(parts | {name: changed})


def ods(tables, styles=""):
    prefixes = {"office": "office", "table": "table", "text": "text", "style": "style"}
    namespaces = " ".join(
        f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for prefix, name in (prefixes | {"number": "datastyle"}).items()
    )
    content = (
        f"<office:document-content {namespaces}>"
        f"<office:automatic-styles>{styles}</office:automatic-styles>"
        f"<office:body><office:spreadsheet>{tables}</office:spreadsheet></office:body>"
        "</office:document-content>"
    )
    mimetype = "application/vnd.oasis.opendocument.spreadsheet"
    return zipped({"mimetype": mimetype, "content.xml": content})
