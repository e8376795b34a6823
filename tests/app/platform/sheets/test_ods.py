import pytest

from tests.support.sheets import A, B, clearing, enrolment, funding, ods

CREDIT = [("52998224725", "meal", 600)]
DIGITS = '<number:number number:decimal-places="2" number:min-integer-digits="1"/>'
STYLED = 'table:style-name="child"'


def cell(value, attributes="", inside=""):
    if isinstance(value, str):
        kind, inside = 'office:value-type="string"', f"{inside}<text:p>{value}</text:p>"
    else:
        kind = "" if value is None else f'office:value-type="float" office:value="{value}"'
    return f"<table:table-cell {kind} {attributes}>{inside}</table:table-cell>"


def row(*cells, attributes=""):
    whole = "".join(c if str(c).startswith("<table:") else cell(c) for c in cells)
    return f"<table:table-row {attributes}>{whole}</table:table-row>"


def table(*rows, attributes=""):
    return f'<table:table table:name="Maio" {attributes}>{"".join(rows)}</table:table>'


def style(pieces, kind="number"):
    return (
        f'<number:{kind}-style style:name="N">{pieces}</number:{kind}-style>'
        '<style:style style:name="parent" style:family="table-cell" style:data-style-name="N"/>'
        '<style:style style:name="child" style:family="table-cell" '
        'style:parent-style-name="parent"/>'
    )


HEADER = row("CPF", "VR")


def test_comments_hidden_sheets_and_empty_repeats_are_passed_over():
    far = cell(None, f'{STYLED} table:number-columns-repeated="16382"')
    comment = "<office:annotation><text:p>Ver 2</text:p></office:annotation>"
    book = ods(
        table(HEADER, row(B, 1), attributes='table:style-name="gone"')
        + table(
            row(cell("C<text:span>PF</text:span>", inside=comment), "Vale<text:s/>Refeição", far),
            row(far, attributes='table:number-rows-repeated="1048000"'),
            row(A, 6, far),
            row(far, attributes='table:number-rows-repeated="999999999999"'),
        ),
        '<style:style style:name="gone" style:family="table">'
        '<style:table-properties table:display="false"/></style:style>',
    )
    assert funding(book) == CREDIT


def test_repeated_cells_and_rows_all_count():
    twice = row(A, cell(6, 'table:number-columns-repeated="2"'))
    assert len(funding(ods(table(row("CPF", "VR", "VA"), twice)))) == 2
    sales = table(row("NSU", "Valor"), row("n1", 6, attributes='table:number-rows-repeated="3"'))
    assert clearing(ods(sales)) == [("n1", 600)] * 3


def test_the_real_is_read():
    real = style(f"<number:currency-symbol>R$</number:currency-symbol>{DIGITS}", "currency")
    assert funding(ods(table(HEADER, row(A, cell(6, STYLED))), real)) == CREDIT


@pytest.mark.parametrize(
    "styles",
    [
        style(f"{DIGITS}<number:text> dias</number:text>"),
        style(f"{DIGITS}<number:text>%</number:text>", "percentage"),
        style(f"<number:currency-symbol>USD</number:currency-symbol>{DIGITS}", "currency"),
        style('<number:number number:decimal-places="0" number:display-factor="1000"/>'),
    ],
)
def test_a_style_counts_from_the_cell_or_from_its_column(styles):
    columns = '<table:table-column/><table:table-column table:default-cell-style-name="child"/>'
    for content in (table(HEADER, row(A, cell(6, STYLED))), table(columns, HEADER, row(A, 6))):
        [fault] = funding(ods(content, styles))
        assert (fault.row, fault.column, "is shown" in fault.message) == (2, "VR", True)


def test_a_conditional_style_counts():
    styles = style(f"{DIGITS}<number:text> dias</number:text>") + (
        '<style:style style:name="if" style:family="table-cell">'
        '<style:map style:condition="cell-content()&gt;5" style:apply-style-name="child"/>'
        "</style:style>"
    )
    [fault] = funding(ods(table(HEADER, row(A, cell(6, 'table:style-name="if"'))), styles))
    assert "dias" in fault.message


def test_an_id_has_the_zeros_and_marks_of_its_style():
    mask = style(
        '<number:number number:decimal-places="0" number:min-integer-digits="8">'
        '<number:embedded-text number:position="1">-</number:embedded-text></number:number>'
    )
    staff = table(row("CPF", "Nome", "Matrícula"), row(A, "Ana", cell(766135, STYLED)))
    assert enrolment(ods(staff, mask))[0][2] == "0076613-5"


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (row(A, cell(None, 'table:formula="of:=22*35"')), "no result"),
        (row(A, cell(0, 'table:formula="of:=22*35"')), "no result"),
        (row(A, cell("#DIV/0!", 'office:string-value=""')), "not an amount"),
        (row(A, cell(6, inside="<text:p>6 dias</text:p>")), "other than reais"),
        (row(A, 6, attributes='table:visibility="filter"'), "hidden"),
        (row(A, cell(6, 'table:number-rows-spanned="2"')) + row(B), "merged"),
        (row(A, cell(6, 'table:number-columns-repeated="999999999"')), "500 columns"),
        (row(A, 6, attributes='table:number-rows-repeated="999999999"'), "1100000 rows"),
        (row(A, 6, attributes='table:number-rows-repeated="999999"'), "filled rows"),
        (row(*"a" * 400, attributes='table:number-rows-repeated="19999"'), "filled cells"),
    ],
)
def test_a_doubt_is_a_fault(rows, words):
    [fault] = funding(ods(table(HEADER, rows)))
    assert words in fault.message


def test_a_hidden_column_of_money_is_refused():
    columns = '<table:table-column/><table:table-column table:visibility="collapse"/>'
    [fault] = funding(ods(table(columns, HEADER, row(A, 6))))
    assert (fault.column, "hidden" in fault.message) == ("VR", True)


def test_a_formula_may_give_zero():
    zero = cell(0, 'table:formula="of:=[.D2]*35"')
    assert funding(ods(table(row("CPF", "VR", "VA"), row(A, 6, zero)))) == CREDIT


def test_an_empty_currency_symbol_after_letters_is_a_dollar_sign():
    def read(letters):
        pieces = f"<number:text>{letters}</number:text><number:currency-symbol/>{DIGITS}"
        return funding(ods(table(HEADER, row(A, cell(6, STYLED))), style(pieces, "currency")))

    assert read("R") == CREDIT
    assert 'format "US$"#0.00' in read("US")[0].message


@pytest.mark.parametrize(("kind", "side"), [("column", "width"), ("row", "height")])
def test_what_has_no_room_is_hidden(kind, side):
    def read(size):
        styles = (
            f'<style:style style:name="thin" style:family="table-{kind}">'
            f'<style:table-{kind}-properties style:{kind}-{side}="{size}"/></style:style>'
        )
        thin = 'table:style-name="thin"'
        columns = f"<table:table-column/><table:table-column {thin}/>"
        return funding(ods(table(columns, HEADER, row(A, 6, attributes=thin)), styles))

    for size in ("0.0047in", "0.02cm", "0mm"):
        [fault] = read(size)
        assert "hidden" in fault.message
    assert read("0.178in") == read("0.45cm") == CREDIT
