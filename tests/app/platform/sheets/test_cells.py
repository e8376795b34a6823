"""The formats, ids and header notes that are taken, and those that are not."""

import pytest

from app.platform.sheets import cells
from app.platform.sheets.formats import number_format
from tests.support.sheets import A, clearing, enrolment, funding

ACCOUNTING = r'_-"R$"\ * #,##0.00_-;\-"R$"\ * #,##0.00_-;_-"R$"\ * "-"??_-;_-@_-'


def shown(value, code):
    return cells.apply_format(float(value), number_format(code))


@pytest.mark.parametrize(
    "code",
    [
        *("General", "@", "0.00", "0.0", "#.##", "#,##0.000", "# ##0.00", "[Blue]0.00", "#.##0,00"),
        *("[$R$-416] #,##0.00", "[$R$-pt-BR]\\ 0.00", "[$BRL] 0.00", "[$-416]0.00", "R$ #,##0.00"),
        *(r"\R\$\ 0.00", '0.00" reais"', "0.00;[Red]0.00", "#,##0.00_);(#,##0.00)", ACCOUNTING),
        r"_-[$R$-416]\ * #,##0.00_-;\-[$R$-416]\ * #,##0.00_-;_-[$R$-416]\ * \-??_-;_-@_-",
        r'_("R$"* #,##0.00_);_("R$"* \(#,##0.00\);_("R$"* "-"??_);_(@_)',
        '[>=1000]0.0," mil";[<0]-0.00;0.00',
    ],
)
def test_formats_of_reais(code):
    assert [cells.centavos(shown(value, code)) for value in (6.5, 0, -6.5)] == [650, 0, -650]


@pytest.mark.parametrize(
    ("value", "code", "cause"),
    [
        *((6, code, "percentage or in thousands") for code in ("0%", "#,##0,", "0.0,,")),
        *(
            (6, code, "other than reais")
            for code in (
                *(r"0\%", '0" dias"', "[$USD] #,##0.00", "[$$-409]0.00", '"$"0.00', "0.00 €"),
                *(r"0\,00", '0"00"', '"5"', ";;;", "0.00E+00", "# ?/?", "[DBNum1]0", "[White]0"),
                *('General" un"', "0*0", '[<10]0" dias";0.00', "0" * 300),
            )
        ),
        (6.5, "0", "rounded"),
        (6.55, '"R$" 0.0', "rounded"),
        (6, "-0.00", "another sign"),
        (-6, "0.00;0.00", "another sign"),
    ],
)
def test_other_formats_are_refused(value, code, cause):
    with pytest.raises(ValueError, match=cause):
        cells.centavos(shown(value, code))


@pytest.mark.parametrize(
    ("cell", "whole"),
    [
        (766135.0, "766135"),
        (123456789012345.0, "123456789012345"),
        (shown(766135, "0000000000"), "0000766135"),
        (shown(766135, "000"), "766135"),
        (shown(766135, r"00000\-0"), "76613-5"),
        (shown(17, '"M"0000'), "M0017"),
        (shown(17, "#,##0"), "17"),
        *((cell, "0766") for cell in ("0766", "'0766", '="0766"', "\u200b0766")),
        *((cell, cell) for cell in ("12.000", "12e45", "=a")),
    ],
)
def test_an_id_is_what_its_cell_shows(cell, whole):
    assert cells.identifier(cell) == whole


@pytest.mark.parametrize(
    "cell",
    [
        *(1e15, 7.5, -7.0, "766135.0", "766135,00", "7.66E5", "7,66135E+05", "'7'", "NaN", "#REF!"),
        *(shown(766135, code) for code in ("#,##0", "0.00", "0.00E+00", "0%", "0,", ";;;")),
    ],
)
def test_an_id_in_doubt_is_refused(cell):
    with pytest.raises(ValueError, match=r"text|error"):
        cells.identifier(cell)


def test_each_reader_takes_care_of_its_ids():
    staff = f"CPF;Nome;Matrícula;Cartão\n{A};Ana;"
    assert enrolment(staff + '\'007;="0766"')[0][2:] == ("007", "0766")
    assert [fault.column for fault in enrolment(staff + "7.0;766.0")] == ["Matrícula", "Cartão"]
    assert clearing('NSU;Valor\n="0766";1') == [("0766", 100)]
    faults = clearing("NSU;Valor;Cartão;Estabelecimento\n7.0;1\n8;1;7.0;7.0")
    assert [fault.column for fault in faults] == ["NSU", "Cartão", "Estabelecimento"]


@pytest.mark.parametrize(
    "note",
    [
        *("(R$)", "R$", "(em reais)", "(opcional)", "(mensal)", "(Aderente ao PAT)", "*", "🚌"),
        *("\n(Não aderente\nao PAT)", "[maio/27]", "(05/2027)", "(1ª quinzena)", "(ex: 100,00)"),
    ],
)
def test_harmless_notes(note):
    assert funding(f'CPF;"VT {note}"\n{A};6') == [("52998224725", "mobility", 600)]
    assert clearing(f'NSU;"Valor {note}"\nn1;6') == [("n1", 600)]


@pytest.mark.parametrize(
    "note",
    [
        *("(passagens)", "(unitário)", "(qtde)", "\n(por dia)", "(R$/dia)", "(R$ mil)", "(R$ 000)"),
        *("(x22)", "(R$ 4,40)", "(US$)", "($)", "€", "%", "£", "(R$) [un]", "(R$, com centavos)"),
    ],
)
def test_any_other_note_is_refused_above_an_amount(note):
    assert "another unit" in funding(f'CPF;"VT {note}"\n{A};6')[0].message
    assert "another unit" in funding(f'CPF;Bolso;Valor\n{A};"VT {note}";6')[0].message
    assert "another unit" in clearing(f'NSU;"Valor {note}"\nn1;6')[0].message
    assert funding(f'CPF;VR;"VT {note}"\n{A};6;0') == [("52998224725", "meal", 600)]


def test_a_unit_may_be_named_elsewhere():
    assert "another unit" in funding(f"Valores em centavos\nCPF;VR\n{A};600")[0].message
    assert funding(f"CPF;VR;Moeda\n{A};6;BRL") == [("52998224725", "meal", 600)]
    assert "another currency" in clearing("NSU;Valor;Moeda\nn1;6;USD")[0].message
    assert "is in reais" in clearing("NSU;Valor (centavos)\nn1;R$ 6,00")[0].message


MEAL = [("52998224725", "meal", 600)]


@pytest.mark.parametrize(
    "remark",
    [
        *("Valores em centavos", "Em milhares de reais", "(R$ mil)", "Pedido 12 (R$ mil)"),
        *("Valores diários", "Pedido 12 - Valores diários - maio/2027", "Valor por dia útil"),
        *("Quantidade de passagens", "Obs:;valores unitários", "* Em centavos", "Valores em dias"),
    ],
)
def test_a_title_or_a_footer_may_not_name_another_unit(remark):
    for read, table in ((funding, f"CPF;VR\n{A};6"), (clearing, "NSU;Valor\nn1;6")):
        for content, row in ((f"{remark}\n{table}", 1), (f"{table}\n{remark}", 3)):
            [fault] = read(content)
            assert (fault.row, "another unit" in fault.message) == (row, True)


@pytest.mark.parametrize(
    "remark",
    [
        *("Pedido de maio - 22 dias úteis", "Euro Transportes Ltda", "Mil Cores", "Dias úteis: 22"),
        *("Supermercado Dias", "Dias", "Valor diário (R$): 35,00", "Valor diário x dias úteis"),
        *("Valores em reais", "Valores creditados em dias úteis", "Quantidade de funcionários"),
        *("Gerado em;04/01/2027", "Emitido em:;04/01/2027 10:30", "Aprovado por;Maria Dias"),
    ],
)
def test_ordinary_titles_and_footers(remark):
    assert funding(f"{remark}\nCPF;VR\n{A};6\n{remark}") == MEAL


def test_a_labelled_footer_is_skipped_unless_it_has_a_number():
    assert clearing("NSU;Valor\nn1;6\nGerado em;04/01/2027") == [("n1", 600)]
    assert len(enrolment(f"CPF;Nome\n{A};Ana\nGerado em;04/01/2027")[0]) == 4
    assert funding(f"CPF;VR\n{A};6\nObs;50,00*")[0].row == 3
    assert "no CPF" in enrolment(f"Cargo;Nome;CPF\n;Ana;{A}\nResponsável;Bia")[0].message


@pytest.mark.parametrize("heading", ["Dias úteis", "Dias", "Qtde.", "Nº de vales", "R$/dia", "%"])
def test_a_heading_above_amounts_may_not_name_another_unit(heading):
    [fault] = funding(f"Dados;;{heading}\nCPF;Nome;VR\n{A};Ana;6")
    assert (fault.row, fault.column, heading in fault.message) == (1, "VR", True)


@pytest.mark.parametrize(
    "above",
    [
        ";Benefícios",
        ";Vales",
        ";Passagens (R$)",
        ";Dias úteis;22",
        "Dias úteis;Valor diário\n22;35",
    ],
)
def test_other_words_may_stand_above_amounts(above):
    assert funding(f"{above}\nCPF;VR\n{A};6") == MEAL


def test_a_column_of_units_may_name_only_reais_or_a_branch():
    for unit in ("centavos", "Passagens", "dias úteis", "un.", "R$ mil", "vales"):
        [fault] = funding(f"CPF;Benefício;Valor;Unidade\n{A};VR;6;{unit}")
        assert (fault.row, fault.column, "another unit" in fault.message) == (2, "Unidade", True)
    for unit in ("R$", "Campinas", "Dias d'Ávila", "Passagem Franca", "Unidade 2", "000", ""):
        assert funding(f"CPF;VR;Unidade\n{A};6;{unit}") == MEAL
    assert clearing("Em centavos\nNSU;Valor (centavos);Unidade\nn1;6;centavos") == [("n1", 6)]


def test_an_amount_with_a_mark_is_not_taken_for_text():
    for cell in ("400,00*", "*400", "400,00 (novo)", "400 (novo)", "400.00 (a)", "R$ 400/mês"):
        [fault] = funding(f"CPF;VR;Cesta\n{A};6;{cell}")
        assert (fault.column, "may be money" in fault.message) == ("Cesta", True)
    for cell in (
        *("101 (Vendas)", "10.20 - RH", "Analista 2", "Rua A, 400", "25 de Março, 10", "3M"),
        *("04/01/2027", "12x36", "44,00 horas", "6,00%", "(11) 98765-4321", "1º andar", "0,00*"),
        *("R$ 50,00 descontados por duas faltas", "08.00 às 17.00", "1\u20132"),
    ):
        assert funding(f"CPF;VR;Obs\n{A};6;{cell}") == MEAL, cell


def test_a_header_may_have_its_month():
    for title in ("VR Maio/2027", "VR - mai/27", "Refeição de março de 2027", "VR 05/2027 (R$)"):
        assert funding(f"CPF;{title}\n{A};6") == MEAL
    assert funding(f"CPF;Bolso;Valor maio\n{A};VR;6") == MEAL
    assert funding(f"CPF;VR abril;VR maio\n{A};5;6")[0].column == "VR maio"
    for title in ("VR 22", "VR 4,40", "VR maio (dias)", "VR maio %"):
        assert funding(f"CPF;VA;{title}\n{A};5;6")[0].column == title
