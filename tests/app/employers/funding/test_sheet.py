"""Files as people save them give the clean file's credits, or a fault with its place."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.platform.money import reais
from app.platform.sheets import cells
from tests.support.sheets import A, B, Shown
from tests.support.sheets import by_openpyxl as workbook
from tests.support.sheets import funding as read

CREDITS = [
    ("00123456797", "meal", 80000),
    ("52998224725", "food", 50),
    ("52998224725", "meal", 123456),
]
CLEAN = f"CPF;Nome;Refeição;Alimentação\n{A};João;1.234,56;0,50\n{B};Conceição;800,00;\n"


SAME = {
    **{
        name: CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le")
    },
    "tabs": CLEAN.replace(";", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r"),
    "commas": 'cpf,meal,food\n52998224725,1234.56,.5\n1234567 97,"800,00",0\n',
    "english": f'CPF,Staff number,MEAL (R$),Food [May]\n{A},7,"1,234.56",0.50\n{B},8,800,-',
    "currency": f"cpf;refeicao;ALIMENTACAO\n{A};R$\xa01.234,56; R$ 0,5\n'123456797;800,00 ;R$ -",
    "title": f"sep=;\nBenefícios, maio\nCPF:;{A}\n\n;;;\n{CLEAN}\n;;;\nGerado em 03/01/2027",
    "totals": f"{CLEAN}TOTAL;;2.034,56;0,50\n",
    "bare totals": f"{CLEAN};;2034.56;0,50\n",
    "total in words": f"{CLEAN}Total geral: R$ 2.035,06\n",
    "total column": f"CPF;VR;VA;Total\n{A};1234,56;0,5;1235,06\n{B};800;;800\nTotal;;;2035,06",
    "template": f"Matr.;CPF/MF;VR (centro 1);VA;Total\n1;{A};1234,56;0,5\n2;{B};800\n;;;;0,00",
    "repeated header": CLEAN.replace(f"\n{B}", f"\nCPF;Nome;Refeição;Alimentação\n{B}"),
    "long": f"Valor;CPF;Benefício;Setor\n800;{B};Refeição;TI\n0,50;{A};food\n1234,56;{A};VR;\n"
    "2034,56;Total;Refeição\n0,50;Total Alimentação\n2035,06;Total",
    "a column of zeros": f"CPF;VR;VA;Cultura;\n{A};1234,56;0,5;0,00;0\n{B};800;;R$ 0,00;-",
    "xlsx": workbook(
        [["Notes"]],
        [
            ["Maio"],
            [],
            [None, "Matrícula", "CPF", "Refeição", "Alimentação", "Admissão"],
            [
                None,
                7,
                52998224725,
                1234.5600000000001,
                0.7 - 0.2,
                Shown(date(2020, 1, 1), "dd/mm/yyyy"),
            ],
            [None, 8, 123456797, "R$ 800,00"],
            [None, "Total", None, 2034.56, 0.5],
        ],
    ),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_the_same_order(content):
    assert read(content) == CREDITS


FAULTY = [
    (f"CPF;Refeição\n{A};1.234", 2, "Refeição", "two ways"),
    (f"CPF;Refeição\n{A};R$ 12,345", 2, "Refeição", "two ways"),
    (f"CPF;Refeição\n{A};1.23.4", 2, "Refeição", "not an amount"),
    (f"CPF;Refeição\n{A};1e3", 2, "Refeição", "not an amount"),
    (f"CPF;Refeição\n{A};US$ 5", 2, "Refeição", "not an amount"),
    (f"CPF;Refeição\n{A};0,125", 2, "Refeição", "fraction"),
    (f"CPF;Refeição\n{A};{'9' * 20}", 2, "Refeição", "largest"),
    *(
        (f"\nCPF;Refeição\n\n{A};{amount}", 4, "Refeição", "negative")
        for amount in ("-5", "(5,00)", "5,00-", "-R$ 5,00", "R$ -5,00", "\u22125")
    ),
    (f"CPF;Refeição;Cultura\n{A};5;R$ 50,00", 1, "Cultura", "not a pocket"),
    (f"CPF;Refeição;\n{A};5;50", 1, "column 3", "not a pocket"),
    (f"CPF;Refeição (centavos)\n{A};500", 1, "Refeição (centavos)", "reais"),
    (f"CPF;Refeição;meal\n{A};5;5", 1, "meal", "same as"),
    (f"CPF;Valor\n{A};5", 1, None, "pocket and amount"),
    (f"CPF;Refeição\n{A};5\n52998224725;6", 3, "Refeição", "row 2 has this CPF"),
    (f"CPF;pocket;amount\n{A};cultura;5", 2, "pocket", "not one of"),
    ("CPF;Refeição\n529.982.247-26;5", 2, "CPF", "not a valid CPF"),
    ("CPF;Refeição\n5,29982E+10;5", 2, "CPF", "scientific"),
    (f"CPF;Refeição\n{A};5\n;5", 3, "CPF", "no CPF"),
    (f"CPF;Refeição\n{A};5\n{B},6", 3, "CPF", "not a valid CPF"),
    (f"CPF,Refeição\n{A},1.234,56", 2, None, "more cells"),
    (f"CPF,Refeição,Saúde\n{A},10,50,", 2, None, "more cells"),
    (f'CPF;Nome;Refeição\n{A};"Ana;5\n{B};Bia;6', 2, None, "quotation"),
    (f"{CLEAN}Total;;2.034,57;0,50", 4, "Refeição", "R$ 2.034,56"),
    (f"{CLEAN}Total: R$ 9.999", 4, None, "R$ 2.035,06"),
    (f"Total;9,99\n{CLEAN}", 1, None, "R$ 2.035,06"),
    (f"{B};5\nCPF;Refeição\n{A};5", 1, None, "above the header"),
    (f"CPF;Refeição\n{A};5\nCPF;Saúde\n{B};3", 3, None, "second header"),
    (f"{CLEAN};Caio;500,00 (novo)", 4, "CPF", "no CPF"),
    (f"CPF;Nome;Refeição\n;;(centavos)\n{A};Ana;500", 2, "CPF", "no CPF"),
    (f"CPF;VR (dias)\n{A};22", 1, "VR (dias)", "reais"),
    (f"CPF;Nome;Refeição;Saúde\n{A};500,00;100,00", 2, "Nome", "out of place"),
    (f'CPF;Setor;Refeição\n{A};";500,00\n{B};";300,00', 2, None, "quotation"),
    (
        workbook([[None, "CPF", "meal"], [None, A, 5], [None, B]], merge=(1, 2, 2, 2)),
        2,
        "meal",
        "merged",
    ),
    (f"CPF;Refeição;Total\n{A};5;6", 2, "Total", "R$ 5,00"),
    (workbook([[], ["CPF", "meal"], [A, "#N/A"]]), 3, "meal", "not an amount"),
    (workbook([["CPF", "meal"], [A, 1.234]]), 2, "meal", "fraction"),
    (
        workbook([["CPF", "meal"], [A, Shown(date(2027, 1, 5), "d-mmm")]]),
        2,
        "meal",
        "not an amount",
    ),
    (workbook([["CPF", "meal"], [A, True]]), 2, "meal", "not an amount"),
    (workbook([["CPF", "meal", "food"], [A, 5, "=B2*2"]]), 2, "food", "formula"),
    (workbook([["CPF", "meal"], [A, 1]], [["CPF", "meal"], [B, 1]]), None, None, "Several sheets"),
    *(
        (workbook([[None, "CPF", "meal"], [None, A, Shown(0.5, shown)]]), 2, "meal", "percentage")
        for shown in ("0%", "0.00%", "0.0%;[Red]-0.0%", "#,##0,")
    ),
    (b"PK\x03\x04 cut short", None, None, "can't be opened"),
    (b"", None, None, "header"),
    (f"CPF;Refeição\n{A};0", None, None, "no amounts"),
]


@pytest.mark.parametrize(("content", "row", "column", "words"), FAULTY, ids=range(len(FAULTY)))
def test_a_doubt_is_a_fault(content, row, column, words):
    [fault] = read(content)
    assert (fault.row, fault.column) == (row, column)
    assert words in fault.message


@given(st.integers(0, 10**13))
def test_each_spelling_of_an_amount_reads_back(amount):
    english = f"{amount // 100:,}.{amount % 100:02}"
    spellings = [reais(amount), english, english.replace(",", ""), amount / 100]
    assert [cells.centavos(spelling) for spelling in spellings] == [amount] * 4


@given(st.binary(max_size=60) | st.text(';,\n"-.R$ 0159x', max_size=60).map(str.encode))
def test_no_content_crashes_the_reader(tail):
    assert read(f"CPF;meal\n{A};".encode() + tail)
