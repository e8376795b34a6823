"""What a cell means. One that can't be read with certainty raises a ValueError that says why."""

import re
import unicodedata
from contextlib import suppress

from app.platform.cpfs import checked_cpf
from app.platform.money import MAX_AMOUNT
from app.platform.sheets.formats import NumberFormat

# Text, or a workbook's number. An error such as #N/A has become its text.
Cell = str | float

MAX_ID_CHARACTERS = 256
NOTE = re.compile(r"[(\[{].*?[)\]}]", re.DOTALL)
_CURRENCY = re.compile(r"^(r\$|brl)|(r\$|brl|reais)$")
_NEGATIVE = re.compile(r"[-\u2212\u2013](.+)|(.+)-|\((.+)\)").fullmatch
# A group mark and the decimal mark are never the same sign.
_NUMBER = re.compile(
    r"(?P<whole>[0-9]*|[1-9][0-9]{0,2}(?P<mark>[., '])[0-9]{3}(?:(?P=mark)[0-9]{3})*)"
    r"(?:(?!(?P=mark))[.,](?P<part>[0-9]+))?"
).fullmatch
_MARKS = re.compile(r"[*~?!\xb2\xb3\xb9\u2020-\u2022\u2600-\u27bf\U0001f300-\U0001faff]")
# Beside words, it takes more than digits to tell an amount from a code, an address or hours.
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
# The two ways to keep a spreadsheet from taking digits for a number.
_MARKED_AS_TEXT = re.compile(r"""'(.*[^'])|="([^"]*)\"""").fullmatch
_MANGLED_ID = re.compile(r"""[0-9]+[.,]00?|'.*|=?".*|nan|none|null|<na>""", re.IGNORECASE).fullmatch
_INVISIBLE = dict.fromkeys(
    map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202c\u202d\u2060\ufeff")
)
# What accents become when a file is in an old Mac's or DOS's encoding, or in a mix.
_GARBLED = re.compile(
    "[\u2039\u203a\u2021\u2020\u02c6\u2030\u0192\u201e\u201a\xa1-\xa9\xb5\xc6\u2122\ufffd]"
    "|[a-z][\u017d\u0178]|[A-Za-z][\u2014\u0153][a-z]"
).search
SAVE_AS_UTF_8 = "is in another encoding, such as Mac Roman or DOS: save the file as CSV UTF-8"


class Formatted(float):
    """A number that is shown through a format."""

    __slots__ = ("format",)
    format: NumberFormat


class Doubtful(str):
    """A cell that refuses the file if it is read. It is harmless in a column that is not."""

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
    """The cell that a workbook's value makes with its format."""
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
    """A formula's result in a workbook which says that its results are yet to be calculated."""
    cause = f"is a formula whose result may be out of date: {_RECALCULATE}"
    return doubtful(text(result), cause) if result else NO_RESULT


def is_never_zero(formula: str) -> bool:
    """It only adds, multiplies and divides positive numbers, so a stored 0 is not its result."""
    return len(formula) < 200 and bool(_POSITIVE_ARITHMETIC(formula.lstrip("=+")))


def stored(cell: Cell) -> Cell:
    """The value alone, however it is shown."""
    if cell is NO_RESULT:
        return cell
    return str(cell) if isinstance(cell, str) else float(cell)


def text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else f"{cell:.15g}"


def words(cell: Cell) -> str:
    """Without case, accents, punctuation or a note in brackets."""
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
    """It has a valid CPF and an amount. Short numbers can pass for CPFs, and long ones are ids."""
    long = {cell for cell in row if re.search("[0-9]{9}", re.sub("[. -]", "", text(cell)))}
    return any(map(is_cpf, long)) and any(map(may_be_money, {*row} - long))


def is_labelled_footer(row: list[Cell]) -> bool:
    """Such as "Gerado em" and a date, which may well stand in a column of amounts."""
    if not _is_footer_label(text(next(filter(None, row), ""))):
        return False
    kinds = has_cpf, is_cpf, is_number, may_be_money
    return not any(is_kind(cell) for cell in {*row} for is_kind in kinds)


def label(cell: Cell) -> str:
    """A name or other words. A dash is a blank."""
    written = " ".join(text(cell).split())
    if _SCIENTIFIC(written):
        raise ValueError(_LOST_DIGITS)
    if _ERROR(written):
        raise ValueError("is a formula's error")
    return written.strip("\u2013\u2014") if written != "-" else ""


def identifier(cell: Cell) -> str:
    """The id that the cell shows, which must be whole."""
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
    """From reais, with their sign. A blank is zero."""
    if isinstance(cell, Formatted):
        cell.format.check_amount(cell)
    amount = _from_text(cell) if isinstance(cell, str) else _from_number(cell)
    if abs(amount) > MAX_AMOUNT:
        raise ValueError("is more than the largest amount")
    return amount


def whole_centavos(cell: Cell) -> int:
    """From a column that is in centavos."""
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
    # A formula's result is off by the last bits of a float.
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
    """A spreadsheet takes a CPF for a number, and drops its leading zeros."""
    if isinstance(cell, Doubtful):
        raise ValueError(cell.cause)
    written = text(cell)[:40]
    if match := _CPF(written):
        return checked_cpf(re.sub("[^0-9]", "", match[1]).zfill(11))
    if _SCIENTIFIC(written):
        raise ValueError(_LOST_DIGITS)
    raise ValueError("not a valid CPF" if written else "has no CPF")
