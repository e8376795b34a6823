"""Parses number formats. An amount or an id is read only through a format known to be harmless."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache

MAX_CODE_CHARACTERS = 255

_tokens = re.compile(r'"[^"]*"?|\[[^\]]*\]?|[\\_*].?|general|e[+-]|.', re.I | re.S).findall
_CURRENCY = re.compile(r"\[\$([^-\]]*)(-[^\]]*)?\]").fullmatch
_COLOUR = re.compile(
    r"\[(black|blue|cyan|green|magenta|red|white|yellow|color ?[0-9]+)\]", re.I
).fullmatch
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?[0-9]+(?:\.[0-9]+)?)\]").fullmatch
_DATE = re.compile(r"[dmyhs]|\[(h+|m+|s+)\]", re.I).fullmatch
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    "=": operator.eq,
    "<>": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
# A section's shape has one letter for each element: G for "General", L for literal text, the digit
# placeholders and separators as themselves, and X for anything else.
_AMOUNT_SHAPE = re.compile(r"L*(G|(?=\.?,?[0#?])(,?[0#?])*(?P<part>\.(,?[0#?])*)?)L*").fullmatch
_ID_SHAPE = re.compile(r"L*GL*|[L0#?]*[0#?]L*").fullmatch
_SCALES = re.compile(r"[0#?],+(?![0#?,])").search
_REAIS = re.compile(r"[-\u2212+()]*(r\$|brl|reais)?[-\u2212+()]*(brl|reais)?\)?").fullmatch

# A workbook names these formats only by number. Its currency formats show the viewer's currency.
BUILT_IN = {
    0: "General",
    1: "0",
    2: "0.00",
    3: "#,##0",
    4: "#,##0.00",
    9: "0%",
    10: "0.00%",
    11: "0.00E+00",
    12: "# ?/?",
    13: "# ??/??",
    48: "##0.0E+0",
    49: "@",
    **dict.fromkeys((5, 6, 37, 38, 41, 42), "#,##0;(#,##0)"),
    **dict.fromkeys((7, 8, 39, 40, 43, 44), "#,##0.00;(#,##0.00)"),
    **dict.fromkeys((*range(14, 23), *range(27, 37), 45, 46, 47, *range(50, 59)), "d/m/y"),
}


class _Section:
    """One of a format's four parts: for positive numbers, negative numbers, zero or text."""

    def __init__(self, tokens: list[str]) -> None:
        self.condition: tuple[str, float] | None = None
        self.is_coloured = False
        self.is_date = any(map(_DATE, tokens))
        self.is_for_text = "@" in tokens
        # Each element is a letter of the shape, and the text that it displays.
        self.elements: list[tuple[str, str]] = []
        for token in tokens:
            self._add(token)
        self.shape = "".join(kind for kind, _ in self.elements)
        self.text = "".join("".join(text for _, text in self.elements).casefold().split())
        self.is_signed = bool(re.search(r"[-\u2212(]", self.text))
        self.scales = "%" in tokens or bool(_SCALES(self.shape))
        # A space may group digits, but any other text among them changes what is seen.
        amount = _AMOUNT_SHAPE("".join(k for k, text in self.elements if k != "L" or text.strip()))
        self.is_reais = bool(amount and _REAIS(self.text))
        part = (amount and amount["part"]) or "."
        self.decimals = 2 if "G" in self.shape else len(part.replace(",", "")) - 1

    def _add(self, token: str) -> None:
        if condition := _CONDITION(token):
            self.condition = condition[1], float(condition[2])
        elif _COLOUR(token) and token.casefold() != "[white]":
            self.is_coloured = True
        elif currency := _CURRENCY(token):
            self.elements.append(("L", currency[1]))
        elif token.casefold() in ("general", "@"):
            self.elements.append(("G", ""))
        elif token in "0#?.,":
            self.elements.append((token, ""))
        elif token[0] == "[" or token.casefold() in ("%", "/", "e+", "e-"):
            self.elements.append(("X", ""))
        elif token[0] == "_" or token in ("* ", "*.", "*_"):
            self.elements.append(("L", " "))
        elif token[0] == '"':
            self.elements.append(("L", token.strip('"')))
        else:
            self.elements.append(("L", token[-1]))


class NumberFormat:
    """A format code, as in ECMA-376, part 1, 18.8.31. A ValueError says why a number is refused."""

    def __init__(self, code: str) -> None:
        self._code = code[:60]
        parts: list[list[str]] = [[]]
        for token in _tokens(code) if len(code) <= MAX_CODE_CHARACTERS else ["[]"]:
            if token == ";":
                parts.append([])
            else:
                parts[-1].append(token)
        sections = [_Section(part) for part in parts[:4]]
        text = sections.pop() if len(sections) == 4 or sections[-1].is_for_text else None
        self._sections = sections or [_Section(["General"])]
        self._has_conditions = any(section.condition for section in sections)
        self.is_date = self._sections[0].is_date
        self.is_general = code.casefold() in ("general", "@")
        self.changes_text = bool(text and not (text.is_for_text and text.text in ("", "r$")))

    def check_amount(self, number: float) -> None:
        if not number:
            return
        section = self._section(number)
        if section.scales:
            raise self.refusal("as a percentage or in thousands", "a number")
        if not section.is_reais:
            raise self.refusal("as something other than reais", "a number")
        if number > 0:
            has_its_sign = not section.is_signed
        else:
            has_its_sign = section.is_signed or section.is_coloured or section is self._sections[0]
        if not has_its_sign:
            raise self.refusal("with another sign", "a number")
        if section.decimals < 2 and abs(round(number, section.decimals) - number) > 0.005:
            raise self.refusal("rounded", "a number with two decimals")

    def names_a_currency(self, number: float) -> bool:
        return "r" in self._section(number).text

    def displayed_id(self, number: int) -> str:
        """Returns the number with the leading zeros and the text that the format adds."""
        section, digits = self._section(number), str(number)
        # The thousands separator depends on the viewer's language, so a format may have one only if
        # this number is too short to show it.
        groups = number < 1_000 and section.shape.count("0") < 4 and not section.scales
        if not _ID_SHAPE(section.shape.replace(",", "") if groups else section.shape):
            raise self.refusal("as a quantity", "text")
        first = next(index for index, kind in enumerate(section.shape) if kind in "G0#?")
        displayed = ""
        for index, (kind, text) in reversed(list(enumerate(section.elements))):
            if kind in "G0#?":
                cut = 0 if index == first else -1
                digits, text = digits[:cut], digits[cut:] or "0" * (kind == "0")
            displayed = text + displayed
        return displayed.strip()

    def refusal(self, how: str, remedy: str) -> ValueError:
        return ValueError(f"is shown {how}, by the format {self._code}: format it as {remedy}")

    def _section(self, number: float) -> _Section:
        sections = self._sections
        if not self._has_conditions:
            index = 0 if number > 0 else 1 if number < 0 else 2
            return sections[index if index < len(sections) else 0]
        for section, usual in zip(sections[:-1], (">", "<"), strict=False):
            sign, bound = section.condition or (usual, 0)
            if _COMPARISONS[sign](number, bound):
                return section
        return sections[-1]


@lru_cache(maxsize=256)
def number_format(code: str) -> NumberFormat:
    return NumberFormat(code or "General")


def is_for_reais(code: str) -> bool:
    try:
        number_format(code).check_amount(1.0)
    except ValueError:
        return False
    return True


def built_in(number: int) -> str:
    return BUILT_IN.get(number, f"[number {number}]")
