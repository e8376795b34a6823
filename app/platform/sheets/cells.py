"""Reads a cell as an amount, an id, a CPF or text. In any doubt, a ValueError says why it can't."""

import re
import unicodedata
from contextlib import suppress

from app.platform.cpfs import checked_cpf
from app.platform.money import MAX_AMOUNT
from app.platform.sheets.formats import NumberFormat

# A cell is text or a workbook's number. An error such as #N/A is text.
Cell = str | float

MAX_ID_CHARACTERS = 256
NOTE = re.compile(r"[(\[{].*?[)\]}]", re.DOTALL)
_CURRENCY = re.compile(r"^(r\$|brl)|(r\$|brl|reais)$")
_NEGATIVE = re.compile(r"[-\u2212\u2013](.+)|(.+)-|\((.+)\)").fullmatch
# The thousands separator must differ from the decimal separator.
_NUMBER = re.compile(
    r"(?P<whole>[0-9]*|[1-9][0-9]{0,2}(?P<mark>[., '])[0-9]{3}(?:(?P=mark)[0-9]{3})*)"
    r"(?:(?!(?P=mark))[.,](?P<part>[0-9]+))?"
).fullmatch
_MARKS = re.compile(r"[*~?!\xb2\xb3\xb9\u2020-\u2022\u2600-\u27bf\U0001f300-\U0001faff]")
# An amount next to words. Digits alone are not enough, since they may be a code, an address or
# hours.
_NOTED_AMOUNT = re.compile(
    r"(r\$ ?[0-9][0-9.,]*|[0-9][0-9.]*,[0-9]{2}|[0-9][0-9,]*\.[0-9]0(?= ?\()|[0-9][0-9.,]* reais"
    r"|[0-9][0-9.,]*(?=[ (]+(nov[oa]|new|extra|mensal|proporcional|retroativo)\)?$))"
    r"(?!\W*(h|hs|horas|dias|anos|km|kg|m)\b)([ /-]*[^\W\d]+\b){0,2} ?([(\[].*)?"
).fullmatch
_is_footer_label = re.compile(
    r"((relat[oó]rio |arquivo )?(gerad|emitid|impress|exportad|atualizad|aprovad|elaborad|conferid)"
    r"[oa] (em|por)|(generated|printed|exported|approved|prepared)( on| at| by)?"
    r"|data(/hora| d[aeo] [^\W\d]+)?|date|emiss[aã]o|compet[eê]ncia|per[ií]odo|p[aá]gina"
    r"|(respons[aá]vel|usu[aá]rio|empresa|fonte):|obs\.?|observa[cç]([aã]o|[oõ]es)) ?:?",
    re.IGNORECASE,
).fullmatch
_TWO_WAYS = re.compile(r"([1-9][0-9]{0,2})[.,]([0-9]{3})").fullmatch
_SCIENTIFIC = re.compile(r"[0-9]([.,][0-9]+e\+?|e\+)[0-9]+", re.IGNORECASE).fullmatch
_LOST_DIGITS = "has lost digits to scientific notation: format the column as text"
_CPF = re.compile(r"""(?:'|=")?([0-9][0-9. /\u2010-\u2015-]*?)(?:[.,]0)?"?""").fullmatch
_HAS_CPF = re.compile(r"[0-9]{3}\.?[0-9]{3}\.?[0-9]{3}-?[0-9]{2}").search
_ERROR = re.compile(r"#[A-ZÚ/0!?._]+|Err:[0-9]+").fullmatch
# People write '123 or ="123" to stop a spreadsheet from reading digits as a number.
_MARKED_AS_TEXT = re.compile(r"""'(.*[^'])|="([^"]*)\"""").fullmatch
_MANGLED_ID = re.compile(r"""[0-9]+[.,]00?|'.*|=?".*|nan|none|null|<na>""", re.IGNORECASE).fullmatch
_INVISIBLE = dict.fromkeys(
    map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202c\u202d\u2060\ufeff")
)
# Accented letters become these when a file has an old Mac or DOS encoding, or a mix of encodings.
_GARBLED = re.compile(
    "[\u2039\u203a\u2021\u2020\u02c6\u2030\u0192\u201e\u201a\xa1-\xa9\xb5\xc6\u2122\ufffd]"
    "|[a-z][\u017d\u0178]|[A-Za-z][\u2014\u0153][a-z]"
).search
SAVE_AS_UTF_8 = "is in another encoding, such as Mac Roman or DOS: save the file as CSV UTF-8"


class Formatted(float):
    """A workbook's number, with the format in which it is displayed."""

    __slots__ = ("format",)
    format: NumberFormat


class Doubtful(str):
    """A cell whose value is uncertain. It is a fault if it is read, and harmless otherwise."""

    cause: str


def doubtful(written: str, cause: str) -> Doubtful:
    cell = Doubtful(written)
    cell.cause = cause
    return cell


_RECALCULATE = (
    "open the file, recalculate all of it (Ctrl+Shift+F9 in LibreOffice, Ctrl+Alt+F9 in Excel) "
    "and save it"
)
_POSITIVE_ARITHMETIC = re.compile(r"([( ]*(?=[0-9.]*[1-9])[0-9.]+[) ]*([*/+]|$))+").fullmatch
NO_RESULT = doubtful("=", f"is a formula with no result: {_RECALCULATE}")
DATE = doubtful("a date", "is a date or a time, and not an amount or an id")
BOOLEAN = doubtful("true or false", "is true or false, and not an amount or an id")


def apply_format(value: Cell, style: NumberFormat) -> Cell:
    """Combines a workbook's stored value with its number format."""
    if style.is_general or isinstance(value, Doubtful):
        return value
    if isinstance(value, str):
        if value and style.changes_text:
            return doubtful(value, str(style.refusal("as other text", "plain text")))
        return value
    if style.is_date:
        return DATE
    cell = Formatted(value)
    cell.format = style
    return cell


def outdated(result: Cell) -> Doubtful:
    """Marks a formula's result in a workbook which says that it needs recalculating."""
    cause = f"is a formula whose result may be out of date: {_RECALCULATE}"
    return doubtful(text(result), cause) if result else NO_RESULT


def is_never_zero(formula: str) -> bool:
    """Whether the formula only adds, multiplies and divides positive numbers.

    If so, a stored 0 can't be its real result.
    """
    return len(formula) < 200 and bool(_POSITIVE_ARITHMETIC(formula.lstrip("=+")))


def stored(cell: Cell) -> Cell:
    """Returns the stored value, ignoring its format."""
    if cell is NO_RESULT:
        return cell
    return str(cell) if isinstance(cell, str) else float(cell)


def text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else f"{cell:.15g}"


def words(cell: Cell) -> str:
    """Normalizes a header or label: no case, accents, punctuation or notes in brackets."""
    plain = unicodedata.normalize("NFKD", NOTE.sub(" ", text(cell)[:200]).casefold())
    return " ".join(re.findall("[a-z0-9]+", re.sub("[\u0300-\u036f]|r\\$", "", plain)))


def has_cpf(cell: Cell) -> bool:
    return bool(_HAS_CPF(text(cell)))


def is_cpf(cell: Cell) -> bool:
    with suppress(ValueError):
        return bool(cpf(cell))
    return False


def is_garbled(written: str) -> bool:
    return bool(_GARBLED(written))


def says_total(cell: Cell) -> bool:
    return bool(re.match(r"(valor |grand )?(total|totais|totals|soma|sum)\b", words(cell)))


def is_number(cell: Cell) -> bool:
    bare = re.sub(r"\s|r?\$|brl|reais", "", text(cell)[:60].casefold())
    return bool(re.fullmatch(r"[-(+\u2212\u2013]?[.,]?[0-9][0-9.,']*[)-]?", bare))


def may_be_money(cell: Cell) -> bool:
    if not re.search("[1-9]", text(cell)):
        return cell is NO_RESULT
    unmarked = _MARKS.sub("", " ".join(text(cell)[:100].casefold().split())).strip()
    return is_number(unmarked) or bool(_NOTED_AMOUNT(unmarked))


def has_cpf_and_amount(row: list[Cell]) -> bool:
    """Only long numbers count as CPFs, since short ones can pass the check by chance.

    Only the other cells count as amounts, since long numbers are ids.
    """
    long = {cell for cell in row if re.search("[0-9]{9}", re.sub("[. -]", "", text(cell)))}
    return any(map(is_cpf, long)) and any(map(may_be_money, {*row} - long))


def is_labelled_footer(row: list[Cell]) -> bool:
    """Finds a footer such as "Gerado em" with a date, which may be in a column of amounts."""
    if not _is_footer_label(text(next(filter(None, row), ""))):
        return False
    kinds = has_cpf, is_cpf, is_number, may_be_money
    return not any(is_kind(cell) for cell in {*row} for is_kind in kinds)


def label(cell: Cell) -> str:
    """Reads a name or other text. A dash counts as blank."""
    written = " ".join(text(cell).split())
    if _SCIENTIFIC(written):
        raise ValueError(_LOST_DIGITS)
    if _ERROR(written):
        raise ValueError("is a formula's error")
    return written.strip("\u2013\u2014") if written != "-" else ""


def identifier(cell: Cell) -> str:
    """Reads an id as the cell displays it, and refuses one that has lost digits."""
    if not isinstance(cell, str):
        if not abs(cell) < 1e15:
            raise ValueError(_LOST_DIGITS)
        if cell < 0 or cell % 1:
            raise ValueError("is a quantity, and not an id: format the column as text")
        return (
            cell.format.displayed_id(int(cell)) if isinstance(cell, Formatted) else str(int(cell))
        )
    written = cell if cell.isascii() else cell.translate(_INVISIBLE)
    if as_text := _MARKED_AS_TEXT(written):
        written = as_text[1] or as_text[2]
    written = label(written)
    if _MANGLED_ID(written):
        raise ValueError("looks like an id that a program has changed: write the id alone, as text")
    if "\ufffd" in written:
        raise ValueError(SAVE_AS_UTF_8)
    if len(written) > MAX_ID_CHARACTERS:
        raise ValueError("is too long for an id")
    return written


def centavos(cell: Cell) -> int:
    """Reads a signed amount in reais, and returns centavos. A blank is zero."""
    if isinstance(cell, Formatted):
        cell.format.check_amount(cell)
    amount = _from_text(cell) if isinstance(cell, str) else _from_number(cell)
    if abs(amount) > MAX_AMOUNT:
        raise ValueError("is more than the largest amount")
    return amount


def whole_centavos(cell: Cell) -> int:
    """Reads an amount from a column that is already in centavos."""
    whole, fraction = divmod(centavos(cell), 100)
    if fraction:
        raise ValueError("is not a whole number of centavos")
    is_formatted = isinstance(cell, Formatted) and cell.format.names_a_currency(cell)
    if whole and (is_formatted or "r" in text(cell).casefold()):
        raise ValueError("is in reais, and its column is in centavos")
    return whole


def _from_number(reais: float) -> int:
    if not abs(reais) <= MAX_AMOUNT:
        raise ValueError("is more than the largest amount")
    # The tolerance allows for floating-point error in a formula's result.
    if abs(reais * 100 - round(reais * 100)) > max(1e-6, abs(reais) * 1e-13):
        raise ValueError(f"{text(reais)} has a fraction of a centavo: round it")
    return round(reais * 100)


def _from_text(written: str) -> int:
    number = _CURRENCY.sub("", " ".join(written.casefold().split())).strip()
    if negative := _NEGATIVE(number):
        return -abs(_from_text(negative[negative.lastindex or 0][:40]))
    # An accounting format shows zero as a dash.
    if number in ("", "-", "\u2013", "\u2014"):
        return 0
    if two_ways := _TWO_WAYS(number):
        raise ValueError(
            f"{number} could be read two ways: write {two_ways[1]}{two_ways[2]},00 "
            "if that is what you mean, or else give two decimals"
        )
    match = _NUMBER(number) if len(number) < 40 else None
    if not match:
        raise ValueError("is not an amount in reais, such as 1.234,56")
    part = (match["part"] or "").ljust(2, "0")
    if part[2:].strip("0"):
        raise ValueError("has a fraction of a centavo: round it")
    return int(re.sub("[^0-9]", "", match["whole"]) + part[:2])


def cpf(cell: Cell) -> str:
    """Restores the leading zeros that a spreadsheet drops when it reads a CPF as a number."""
    if isinstance(cell, Doubtful):
        raise ValueError(cell.cause)
    written = text(cell)[:40]
    if match := _CPF(written):
        return checked_cpf(re.sub("[^0-9]", "", match[1]).zfill(11))
    if _SCIENTIFIC(written):
        raise ValueError(_LOST_DIGITS)
    raise ValueError("not a valid CPF" if written else "has no CPF")
