"""Turns an ODS file's number styles into Excel's format codes, which `formats.py` checks."""

import re
from itertools import filterfalse

from app.platform.sheets.formats import MAX_CODE_CHARACTERS, is_for_reais
from app.platform.sheets.tables import MAX_STYLES, check_count
from app.platform.sheets.zipped_xml import Attributes, Package, PartReader, is_true

_OASIS = "urn:oasis:names:tc:opendocument:xmlns"
OFFICE, TABLE = f"{_OASIS}:office:1.0 ", f"{_OASIS}:table:1.0 "
_STYLE, _NUMBER = f"{_OASIS}:style:1.0 ", f"{_OASIS}:datastyle:1.0 "
_MAX_PARENTS = 20
_POINTS = {"pt": 1, "pc": 12, "in": 72, "cm": 72 / 2.54, "mm": 72 / 25.4, "px": 0.75}
_LENGTH = re.compile(rf"([0-9]+\.?[0-9]*|\.[0-9]+)({'|'.join(_POINTS)})").fullmatch
# A column or row smaller than this, in points, is too small to see.
_LEAST = {"column": 3.5, "row": 2}


class StylesReader(PartReader):
    def __init__(self, package: Package) -> None:
        super().__init__(package)
        self.hidden_tables = set[str]()
        # The styles that are too small to see, as pairs of "column" or "row" and the style's name.
        self.too_thin = set[tuple[str, str]]()
        # Maps a cell style to its number style and its parent.
        self._cell_styles: dict[str, tuple[str, str]] = {}
        # Maps a cell style to the styles that its conditions apply.
        self._conditional: dict[str, list[str]] = {}
        # Maps a number style to its own code and the styles that its conditions apply.
        self._number_styles: dict[str, tuple[str, list[tuple[str, str]]]] = {}
        self._name = self._code = self._digits = ""
        self._maps: list[tuple[str, str]] = []
        # The format after the integer digits, or None for a number in the general format.
        self._after: str | None = None
        self._embedded_at = 0
        self._embedded: dict[int, str] = {}

    def code_of(self, cell_style: str) -> str:
        """Conditions are not evaluated. If one could apply a misleading format, that one counts."""
        applied = map(self._own_code, self._conditional.get(cell_style, ()))
        return next(filterfalse(is_for_reais, applied), self._own_code(cell_style))

    def _own_code(self, cell_style: str) -> str:
        for _ in range(_MAX_PARENTS):
            number_style, cell_style = self._cell_styles.get(cell_style, ("", ""))
            if number_style or not cell_style:
                break
        code, maps = self._number_styles.get(number_style, ("General", []))
        mapped = [f"[{when}]{self._number_styles[name][0]}" for when, name in maps]
        return ";".join([*mapped, code])

    start_master_styles = PartReader.skip

    def start_style(self, style: Attributes) -> None:
        self._name = style.get(f"{_STYLE}name", "")[:100]
        if style.get(f"{_STYLE}family") == "table-cell":
            self._cell_styles[self._name] = (
                style.get(f"{_STYLE}data-style-name", "")[:100],
                style.get(f"{_STYLE}parent-style-name", "")[:100],
            )
            check_count(self._cell_styles, MAX_STYLES, "styles")

    def start_table_properties(self, properties: Attributes) -> None:
        if not is_true(properties.get(f"{TABLE}display", "true")):
            self.hidden_tables.add(self._name)
            check_count(self.hidden_tables, MAX_STYLES, "styles")

    def start_table_column_properties(self, properties: Attributes) -> None:
        self._measure("column", properties.get(f"{_STYLE}column-width", ""))

    def start_table_row_properties(self, properties: Attributes) -> None:
        if not is_true(properties.get(f"{_STYLE}use-optimal-row-height")):
            self._measure("row", properties.get(f"{_STYLE}row-height", ""))

    def _measure(self, kind: str, length: str) -> None:
        if (size := _LENGTH(length[:40])) and float(size[1]) * _POINTS[size[2]] < _LEAST[kind]:
            self.too_thin.add((kind, self._name))
            check_count(self.too_thin, MAX_STYLES, "styles")

    def start_number_style(self, style: Attributes) -> None:
        self._name, self._code, self._maps = style[f"{_STYLE}name"][:100], "", []

    def end_number_style(self) -> None:
        self._number_styles[self._name] = self._code, self._maps
        self._maps = []
        check_count(self._number_styles, MAX_STYLES // 10, "number formats")

    def end_percentage_style(self) -> None:
        self._add("%")
        self.end_number_style()

    def end_date_style(self) -> None:
        self._code = "d/m/y"
        self.end_number_style()

    start_currency_style = start_percentage_style = start_text_style = start_number_style
    start_date_style = start_time_style = start_boolean_style = start_number_style
    end_currency_style = end_text_style = end_number_style
    end_time_style = end_date_style
    end_boolean_style = end_number_style

    def start_map(self, mapping: Attributes) -> None:
        when = mapping.get(f"{_STYLE}condition", "").replace(" ", "").replace("!=", "<>")
        name = mapping[f"{_STYLE}apply-style-name"][:100]
        if not when.startswith("value()"):
            self._conditional.setdefault(self._name, []).append(name)
            check_count(self._conditional[self._name], 1_000, "conditions on a cell")
        elif len(self._maps) < 3:
            self._maps.append((when.removeprefix("value()")[:30], name))

    def start_text_properties(self, properties: Attributes) -> None:
        # Red is how some formats show that a number is negative.
        if "#ff0000" in map(str.lower, properties.values()):
            self._add("[Red]")

    def start_number(self, number: Attributes) -> None:
        least = min(int(number.get(f"{_NUMBER}min-integer-digits", 1)), MAX_CODE_CHARACTERS)
        places = number.get(f"{_NUMBER}decimal-places")
        is_grouped = is_true(number.get(f"{_NUMBER}grouping"))
        self._digits, self._embedded = "#,#" * is_grouped + "#" + "0" * least, {}
        if places is None:
            # As many decimals are shown as the number has.
            self._after = "" if least > 1 or is_grouped else None
        else:
            self._after = f".{'0' * min(int(places), 20)}".rstrip(".")
        if float(number.get(f"{_NUMBER}display-factor", 1)) != 1:
            self._after = ","

    def end_number(self) -> None:
        if self._after is None and not self._embedded:
            self._add("General")
            return
        digits = list(self._digits.rjust(max(self._embedded, default=0) + 1, "#"))
        for position, text in self._embedded.items():
            digits[-1 - position] += text
        self._add("".join(digits) + (self._after or ""))

    def start_embedded_text(self, embedded: Attributes) -> None:
        self._embedded_at = min(max(int(embedded[f"{_NUMBER}position"]), 0), MAX_CODE_CHARACTERS)
        self.text.clear()

    def end_embedded_text(self) -> None:
        self._embedded[self._embedded_at] = self._quoted()

    def start_text(self, _: Attributes) -> None:
        self.text.clear()

    def end_text(self) -> None:
        self._add(self._quoted())

    start_currency_symbol = start_fill_character = start_text

    def end_currency_symbol(self) -> None:
        # LibreOffice in English reads the $ of R$ as its own currency, and stores an empty symbol.
        if not "".join(self.text) and re.search('[A-Z]"$', self._code):
            self.text.append("$")
        self.end_text()

    def end_fill_character(self) -> None:
        self._add(f"*{''.join(self.text)[:1] or ' '}")

    def end_text_content(self) -> None:
        self._add("@")

    def end_scientific_number(self) -> None:
        self._add("0.00E+00")

    def end_fraction(self) -> None:
        self._add("# ?/?")

    def _quoted(self) -> str:
        return '"' + "".join(self.text)[:MAX_CODE_CHARACTERS].replace('"', "'") + '"'

    def _add(self, element: str) -> None:
        if self._code.endswith('"') and element.startswith('"'):
            self._code, element = self._code[:-1], element[1:]
        self._code = (self._code + element)[: MAX_CODE_CHARACTERS + 1]
