"""Reads a processor's clearing file."""

import re
from typing import NamedTuple
from uuid import UUID

from app.ledger.ids import CARD
from app.sheets import cells
from app.sheets.reading import Row, Sheet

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


class Cleared(NamedTuple):
    row: int
    external_id: str
    # What the merchant gained, in centavos.
    amount: int
    card_ref: UUID | None
    merchant_id: str


def read_clearing_file(content: bytes) -> list[Cleared]:
    sheet = Sheet(content, _COLUMNS, "external_id")
    if "amount" not in sheet.columns:
        sheet.fault(sheet.header_row, None, "has no column named amount")
        sheet.stop_on_faults()
    amounts = sheet.columns["amount"]
    in_centavos = "centavos" in sheet.title(amounts).casefold()
    if not in_centavos:
        sheet.must_be_in_reais(amounts)

    def text(row: Row, name: str) -> str:
        column = sheet.columns.get(name)
        return "" if column is None else sheet.read(row, column, cells.identifier) or ""

    lines, totals = list[Cleared](), list[tuple[int, int]]()
    for row in sheet.rows():
        faults = len(sheet.faults)
        amount = sheet.read(row, amounts, _centavos if in_centavos else cells.centavos) or 0
        name, kind = text(row, "original") or text(row, "external_id"), text(row, "type")
        for column in [c for c in sheet.unknown if cells.words(row[1][c]) in _RETURNS]:
            sheet.fault(sheet.header_row, column, "has refunds in it, so name it type")
            sheet.unknown.remove(column)
        if len(sheet.faults) > faults:
            continue
        is_label = not re.search("[0-9]", name)
        if is_label and any(map(cells.says_total, row[1][:2])):
            totals.append((row[0], amount))
        elif not name or row[1][amounts] == "":
            is_footer = " " in cells.text(row[1][0]) and row[1].count("") == len(row[1]) - 1
            if not is_footer:
                sheet.fault(row[0], None, "needs both an external id and an amount")
        elif cells.words(kind) not in _CHARGES + _RETURNS:
            sheet.fault(row[0], sheet.columns["type"], "is not purchase, capture, refund, or such")
        else:
            card = CARD.derive(token) if (token := text(row, "card")) else None
            amount = -abs(amount) if cells.words(kind) in _RETURNS else amount
            lines.append(Cleared(row[0], name, amount, card, text(row, "merchant")))
    for number, stated in [] if sheet.faults else totals:
        if stated != (net := sum(line.amount for line in lines)):
            sheet.fault(number, amounts, f"is a total, and the rows add up to {cells.reais(net)}")
    sheet.stop_on_faults()
    return lines


def _centavos(cell: cells.Cell) -> int:
    whole, fraction = divmod(cells.centavos(cell), 100)
    if fraction:
        raise ValueError("is not a whole number of centavos")
    return whole
