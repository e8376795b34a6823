"""Reads a processor's clearing file."""

import re
from functools import lru_cache
from pathlib import Path

from app.cards.ids import CARD
from app.merchants.reconciliation.lines import ClearingLine, ClearingLines
from app.platform.money import reais
from app.platform.sheets import cells
from app.platform.sheets.reading import Row, Sheet, open_sheet

_COLUMNS = {
    **dict.fromkeys(("external id", "id externo", "nsu"), "external_id"),
    **dict.fromkeys(("original external id", "id original", "nsu original"), "original"),
    **dict.fromkeys(("amount", "valor", "amount centavos", "valor centavos"), "amount"),
    **dict.fromkeys(("type", "transaction type", "tipo", "tipo de transacao"), "type"),
    **dict.fromkeys(("card token", "token", "cartao"), "card"),
    **dict.fromkeys(("merchant id", "merchant", "estabelecimento"), "merchant"),
}
_CHARGES = ("", "purchase", "authorization", "capture", "compra", "venda", "captura")
_RETURNS = ("refund", "reversal", "chargeback", "estorno", "reembolso", "cancelamento")
_words = lru_cache(maxsize=1_000)(cells.words)


def read_clearing_file(file: Path) -> ClearingLines:
    with open_sheet(file, _COLUMNS, "external_id") as sheet:
        if "amount" not in sheet.columns:
            sheet.fault(sheet.header_row, None, "has no column named amount")
            sheet.stop_on_faults()
        return _Reader(sheet).read()


class _Reader:
    def __init__(self, sheet: Sheet) -> None:
        self._sheet, self._amounts = sheet, sheet.columns["amount"]
        in_centavos = "centavos" in sheet.title(self._amounts).casefold()
        self._centavos = cells.whole_centavos if in_centavos else cells.centavos
        sheet.expect_money([self._amounts], in_centavos=in_centavos)
        sheet.must_be_visible([self._amounts])
        self._lines = ClearingLines()
        # For each stated total, the first row that states it.
        self._totals: dict[int, int] = {}

    def read(self) -> ClearingLines:
        sheet = self._sheet
        for row in sheet.rows(self._amounts, cells.is_number):
            self._read_row(row)
        net = self._lines.net
        for stated, number in [] if sheet.faults else self._totals.items():
            if stated != net:
                message = f"is a total, and the rows add up to {reais(net)}"
                sheet.fault(number, self._amounts, message)
        sheet.stop_on_faults()
        return self._lines

    def _read_row(self, row: Row) -> None:
        sheet, faults = self._sheet, len(self._sheet.faults)
        name = self._id(row, "original") or self._id(row, "external_id")
        kind = self._id(row, "type")
        is_label = not re.search("[0-9]", name)
        is_total = is_label and any(map(cells.says_total, row.cells[: sheet.left + 2]))
        amount = sheet.read(row, self._amounts, self._centavos, as_stored=is_total) or 0
        for column in sheet.unknown_columns(row):
            if _words(row.cells[column]) in _RETURNS:
                sheet.refuse_column(column, "has refunds in it, so name it type")
        if len(sheet.faults) > faults:
            return
        if is_total:
            self._totals.setdefault(amount, row.number)
        elif not name or row.cells[self._amounts] == "":
            if " " not in sheet.lone_text(row):
                sheet.fault(row.number, None, "needs both an external id and an amount")
        elif _words(kind) not in _CHARGES + _RETURNS:
            message = "is not a known type, such as purchase, capture or refund"
            sheet.fault(row.number, sheet.columns["type"], message)
        else:
            sheet.mark_record(row, counts=bool(amount))
            card = CARD.derive(token) if (token := self._id(row, "card")) else None
            amount = -abs(amount) if _words(kind) in _RETURNS else amount
            merchant = self._id(row, "merchant")
            self._lines.add(ClearingLine(row.number, name, amount, card, merchant))

    def _id(self, row: Row, name: str) -> str:
        column = self._sheet.columns.get(name)
        return "" if column is None else self._sheet.read(row, column, cells.identifier) or ""
