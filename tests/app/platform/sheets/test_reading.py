"""Any file is read in little memory, or is refused for what it is."""

import random
import tracemalloc

import pytest

from app.employers.funding import sorting
from app.platform.problems import MAX_CELL_FAULTS
from app.platform.sheets import delimited, xlsx
from tests.support.sheets import (
    A,
    B,
    Shown,
    by_xlsxwriter,
    by_xlwt,
    clearing,
    edited,
    enrolment,
    funding,
    zipped,
)

TABLE = [["CPF", "VR"], [A, 6]]
CREDIT = [("52998224725", "meal", 600)]
SHEET, STRINGS = "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"
MIB = 1024**2


def with_more(more, part=SHEET, before="</sheetData>"):
    return edited(by_xlsxwriter(TABLE), part, lambda xml: xml.replace(before, more + before))


def far_off(book, sheet):
    sheet.write("AX1048576", " ")
    sheet.write_blank("XFD1048575", None, book.add_format({"num_format": "0%"}))
    sheet.merge_range("F9:H9", "")


LARGE = {
    "far-off cells": (lambda: by_xlsxwriter(TABLE, then=far_off), None),
    "far-off cells in XLS": (
        lambda: by_xlwt([*TABLE, *[[]] * 65_533, [*[None] * 255, Shown(" ", "0%")]]),
        None,
    ),
    "far-off cells in CSV": (lambda: f"CPF;VR{';' * 16_382}\n{A};6{';' * 16_382}", None),
    "unused texts": (lambda: with_more("<si><t>x</t></si>" * 500_000, STRINGS, "</sst>"), None),
    "long space": (lambda: with_more(" " * 15 * MIB), None),
    "one long row": (lambda: "CPF;VR\n" + ";" * 20 * MIB, "A row may have"),
    "one row of many lines": (lambda: "CPF;VR\n" + '"\n";' * MIB, "A row may have"),
    "a far-off number": (lambda: with_more('<row r="9"><c r="XFD9"><v>1</v></c></row>'), "columns"),
    "zip bomb": (lambda: with_more("<row/>" * 6 * MIB), "may unpack"),
    "long tag": (lambda: with_more(f'<row a="{"x" * 9 * MIB}"/>'), "too complex"),
    "deep nesting": (lambda: with_more("<a>" * MIB), "too complex"),
    "many names": (lambda: with_more("".join(f"<a{n}/>" for n in range(99_999))), "too complex"),
    "entities": (
        lambda: with_more('<!DOCTYPE a [<!ENTITY b "c">]>', SHEET, "<worksheet"),
        "DOCTYPE",
    ),
    "many parts": (lambda: zipped({f"{n:0200}": "" for n in range(5_000)}), "too many parts"),
}


@pytest.mark.parametrize(("make", "refusal"), LARGE.values(), ids=LARGE)
def test_memory_does_not_follow_a_files_size_or_shape(make, refusal):
    content = make()
    content = content.encode() if isinstance(content, str) else content
    tracemalloc.start()
    try:
        result = funding(content)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert refusal in result[0].message if refusal else result == CREDIT
    assert peak < 12 * MIB


def test_rows_texts_and_faults_are_limited(monkeypatch):
    assert len(funding("CPF;VR\n" + f"{A};6\n" * 2 * MAX_CELL_FAULTS)) == MAX_CELL_FAULTS
    monkeypatch.setattr(delimited, "MAX_ROWS", 9)
    assert "at most" in funding(";\n" * 10)[0].message
    monkeypatch.setattr(xlsx, "MAX_STRINGS", 2)
    assert "at most 2 texts" in funding(by_xlsxwriter(TABLE))[0].message


def test_credits_are_sorted_across_runs_into_full_slices(monkeypatch):
    monkeypatch.setattr(sorting, "RUN_LINES", 700)
    chance, lines = random.Random(1), sorting.SortedLines()
    given = [(str(chance.random()), "meal", 1, row) for row in range(2_200)]
    for line in given:
        lines.add(line)
    slices = [sorting.unpack(packed) for packed in sorting.pack(lines)]
    assert [len(lines), *map(len, slices)] == [2_200, 500, 500, 500, 500, 200]
    assert [line for some in slices for line in some] == sorted(given)


@pytest.mark.parametrize("read", [funding, enrolment, clearing])
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (f"<html><table><tr><td>\nCPF\n<td>VR<tr><td>{A}<td>6", "HTML or XML"),
        ('<?xml version="1.0"?>\n<Workbook/>'.encode("utf-16"), "HTML or XML"),
        (f"CPF;Nome;Refeição\n{A};João;6,00".encode("mac_roman"), "Mac Roman"),
        (b"%PDF-1.7", "PDF"),
        (zipped({"a.csv": "CPF;VR"}), "zip of something else"),
    ],
)
def test_another_kind_of_file_is_named(read, content, words):
    [fault] = read(content)
    assert words in fault.message


def test_mac_roman_that_passes_for_windows_text_is_refused():
    for read, content in [
        (funding, f"CPF;VR;Saúde\n{A};6;7"),
        (enrolment, f"CPF;Nome\n{A};José"),
        (enrolment, f"CPF;Nome;Matrícula\n{A};Ana;7"),
    ]:
        assert "Mac Roman" in read(content.encode("mac_roman"))[0].message


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_be_far_down(encoding):
    filler = f"{' ' * 999}\n" * 1_100
    assert enrolment(f"CPF;Nome\n{filler}{A};João".encode(encoding))[0][1] == "João"


def test_a_minus_sign_is_no_reason_to_doubt_utf_8():
    assert clearing("NSU;Valor\nn1;\u221230,00") == [("n1", -3000)]


def test_a_stray_quote_can_not_swallow_a_row():
    for faults in (
        clearing('NSU;Valor;Loja\nn1;30,00;"BAR\nn8;50,00;X\nn9;99,00;PIZZA 12"'),
        clearing('NSU;Loja;Valor\nn1;"BAR;30,00\nn9;PIZZA 12";99,00'),
        clearing('NSU;Valor;"Loja\nn9;99,00;PIZZA 12"\nn1;30,00;BAR'),
        funding(f'CPF;VR;Setor\n{A};6;"TI\n123456797;7;RH"'),
        enrolment(f'CPF;Nome\n{A};"Ana\n{B};Bia"'),
    ):
        assert ["quotation" in fault.message for fault in faults] == [True]
    address = 'NSU,Loja,Valor\nn1,"Rua A\nSala 3, Centro, SP",30.00'
    assert clearing(address) == [("n1", 3000)]
