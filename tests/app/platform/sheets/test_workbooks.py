"""A cell is read only if it stores what it shows, whatever wrote the workbook."""

import re
from xml.dom import minidom

import pytest

from app.platform.sheets import xls
from tests.support.sheets import (
    A,
    B,
    Shown,
    by_openpyxl,
    by_xlsxwriter,
    by_xlwt,
    clearing,
    edited,
    enrolment,
    funding,
)

SHEET = "xl/worksheets/sheet1.xml"
CPF = "52998224725"
each_writer = pytest.mark.parametrize("write", [by_openpyxl, by_xlsxwriter, by_xlwt])


def assert_fault(faults, row, column, words):
    assert [(fault.row, fault.column) for fault in faults] == [(row, column)]
    assert words in faults[0].message


@each_writer
def test_a_format_is_judged_only_where_it_shows_money(write):
    rows = [
        ["CPF", "VR", "VA", "Admissão", "Total"],
        [Shown(int(CPF), r"000\.000\.000\-00"), Shown(6.5, "[$R$-416] #,##0.00"), Shown(0, "0%")],
    ]
    rows[1] += [Shown(45_000, "dd/mm/yyyy"), Shown(6.5, "0")]
    assert funding(write(rows)) == [(CPF, "meal", 650)]
    days = Shown(6, '0" dias"')
    assert_fault(funding(write([["CPF", "VR"], [A, days]])), 2, "VR", '0" dias"')
    assert_fault(clearing(write([["NSU", "Valor"], ["n1", days]])), 2, "Valor", '0" dias"')
    unseen = Shown("6,00", ";;;")
    assert_fault(funding(write([["CPF", "VR"], [A, unseen]])), 2, "VR", "other text")


@each_writer
def test_an_id_is_the_one_that_is_shown(write):
    padded = Shown(766135, "0000000000")
    staff = write([["CPF", "Nome", "Matrícula", "Cartão"], [A, "Ana", padded, padded]])
    assert enrolment(staff) == [(CPF, "Ana", "0000766135", "0000766135")]
    assert clearing(write([["NSU", "Valor"], [padded, 1]])) == [("0000766135", 100)]
    date = Shown(45_000, "d-mmm")
    assert_fault(clearing(write([["NSU", "Valor"], [date, 1]])), 2, "NSU", "a date")


@each_writer
def test_a_formula_that_nothing_has_calculated_is_refused(write):
    rows = [["CPF", "VR", "VA"], [A, "=22*35", 5]]
    assert_fault(funding(write(rows)), 2, "VR", "formula with no result")
    rows[0][1] = "Cultura"
    assert_fault(funding(write(rows)), 1, "Cultura", "may be money")
    assert_fault(clearing(write([["NSU", "Valor"], ["n1", "=1+1"]])), 2, "Valor", "formula")
    staff = write([["CPF", "Nome", "Cartão"], [A, "Ana", '="0000766135"']])
    assert_fault(enrolment(staff), 2, "Cartão", "formula")


def test_a_result_counts_only_if_the_workbook_trusts_it():
    def formulas(_, sheet):
        sheet.write_formula("B2", "=22*35", None, 770)
        sheet.write_formula("C2", "=0*35", None, 0)

    book = by_xlsxwriter([["CPF", "VR", "VA"], [A]], then=formulas)
    assert [fault.column for fault in funding(book)] == ["VR", "VA"]
    assert "out of date" in funding(book)[0].message
    saved = edited(book, "xl/workbook.xml", lambda xml: xml.replace(' fullCalcOnLoad="1"', ""))
    assert funding(saved) == [(CPF, "meal", 77_000)]
    blank = edited(
        saved, SHEET, lambda xml: xml.replace("><f>0*35</f><v>0", ' t="str"><f>""</f><v>')
    )
    assert funding(blank) == [(CPF, "meal", 77_000)]


@pytest.mark.parametrize(
    ("formula", "is_stale"),
    [
        *((formula, True) for formula in ("22*35", "(20+2)*35.5/2", "770")),
        *((formula, False) for formula in ("0*35", "22*0.0", "35-35", "D2*35", "ROUND(1/3,0)")),
    ],
)
def test_a_zero_that_a_formula_can_not_give_is_no_result(formula, is_stale, monkeypatch):
    rows = [["CPF", "VR", "VA"], [A, f"={formula}", 5]]
    xlsx = edited(by_xlsxwriter(rows), "xl/workbook.xml", lambda x: x.replace('Load="1', 'Load="0'))
    # xlwt can't write the mark of a workbook that a spreadsheet has saved.
    start = xls._Book.__init__
    monkeypatch.setattr(xls._Book, "__init__", lambda *given, **_: start(*given, True))
    for book in (xlsx, by_xlwt(rows)):
        if is_stale:
            assert_fault(
                funding(book), 2, "VR", "Ctrl+Shift+F9 in LibreOffice, Ctrl+Alt+F9 in Excel"
            )
        else:
            assert funding(book) == [(CPF, "food", 500)]


@each_writer
def test_credits_on_a_sheet_with_no_header_are_refused(write):
    table = [["CPF", "VR"], [A, 5]]
    for stray in ([B, "Bia", 50], [123456797, "50,00"]):
        assert_fault(funding(write(table, [["Filial"], stray])), None, None, "amount in row 2")
        assert_fault(funding(write([stray], table)), None, None, "no header")
    cover = [["Responsável", B, "Telefone", 11987654321], ["Dias", 22, 191]]
    assert funding(write(cover, table)) == [(CPF, "meal", 500)]


@each_writer
def test_a_footer_may_have_a_date_under_the_amounts(write):
    rows = [["CPF", "VR"], [A, 5], ["Gerado em", Shown(45_000, "dd/mm/yyyy")]]
    assert funding(write(rows)) == [(CPF, "meal", 500)]


@pytest.mark.parametrize(
    "spell",
    [
        lambda xml: minidom.parseString(xml).toprettyxml(),
        lambda xml: re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x="),
        lambda xml: re.sub(r' r="\w+"', "", xml),
    ],
    ids=["indented", "prefixed", "without places"],
)
def test_the_spelling_of_the_xml_changes_nothing(spell):
    def book(amount):
        written = by_xlsxwriter([["CPF", "VR", "VA"], [A, amount, 5]])
        calculated = edited(
            written, "xl/workbook.xml", lambda xml: xml.replace('Load="1', 'Load="0')
        )
        return edited(calculated, SHEET, lambda xml: spell(xml.replace("</f><v>0</v>", "</f>")))

    assert funding(book(6)) == [(CPF, "food", 500), (CPF, "meal", 600)]
    assert_fault(funding(book("=22*35")), 2, "VR", "no result")


@each_writer
def test_what_is_hidden_is_refused_if_it_counts(write):
    rows = [["CPF", "Nome", "VR", "VA"], [A, "Ana", 5, 0], [B, "Bia", 0]]
    assert funding(write(rows, hide_rows=[2], hide_columns=[1, 3])) == [(CPF, "meal", 500)]
    assert_fault(funding(write(rows, hide_rows=[1])), 2, None, "hidden")
    assert_fault(funding(write(rows, hide_columns=[2])), 1, "VR", "hidden")
    assert_fault(enrolment(write(rows, hide_rows=[2])), 3, None, "hidden")
    cards = write([["CPF", "Nome", "Cartão"], [A, "Ana", "tok"]], hide_columns=[2])
    assert_fault(enrolment(cards), 1, "Cartão", "hidden")
    sales = [["NSU", "Valor"], ["n1", 1], ["n2", 2]]
    assert_fault(clearing(write(sales, hide_rows=[2])), 3, None, "hidden")
    assert_fault(clearing(write(sales, hide_columns=[1])), 1, "Valor", "hidden")


@each_writer
def test_a_merged_cell_may_not_cover_what_is_read(write):
    rows = [["Maio"], ["CPF", "VR"], [A, 5], [B]]
    assert funding(write(rows, merge=(0, 0, 0, 1))) == [(CPF, "meal", 500)]
    assert_fault(funding(write(rows, merge=(2, 3, 1, 1))), 3, "VR", "merged")
    sales = [["NSU", "Valor", "Tipo"], ["n1", 1, "Estorno"], ["n2", 2]]
    assert_fault(clearing(write(sales, merge=(1, 2, 2, 2))), 2, "Tipo", "merged")


@each_writer
def test_only_one_sheet_may_have_the_table(write):
    table = [["CPF", "VR"], [A, 5]]
    assert funding(write([["Notas"]], table, [["Mais notas"]])) == [(CPF, "meal", 500)]
    assert_fault(funding(write(table, table)), None, None, "Several sheets")


@pytest.mark.parametrize(
    ("change", "row", "column", "words"),
    [
        (lambda _, sheet: sheet.set_row(1, 0.5), 2, None, "hidden"),
        (lambda _, sheet: sheet.set_column_pixels(1, 1, 1), 1, "VR", "hidden"),
        (
            lambda book, sheet: sheet.conditional_format(
                "B1:B9", {"type": "no_blanks", "format": book.add_format({"num_format": "0.0%"})}
            ),
            2,
            "VR",
            "conditional format",
        ),
    ],
)
def test_other_ways_to_show_something_else(change, row, column, words):
    assert_fault(funding(by_xlsxwriter([["CPF", "VR"], [A, 5]], then=change)), row, column, words)


def test_text_in_runs_or_with_escapes_is_whole():
    def header(book, sheet):
        sheet.write_rich_string("A1", "C", book.add_format({"bold": True}), "PF")

    assert funding(by_xlsxwriter([[None, "VR\r\n(R$)"], [A, 5]], then=header))[0][2] == 500


@pytest.mark.parametrize("write", [by_xlsxwriter, by_xlwt])
def test_no_damage_crashes_the_reader(write):
    whole = write([["CPF", "VR"], [A, Shown(5, "0.00")]])
    for at in range(4, len(whole), 37):
        assert funding(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
