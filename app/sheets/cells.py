"""What a cell means. One that can't be read with certainty raises a ValueError that says why."""

import re
import unicodedata

from app.fields import MAX_AMOUNT, checked_cpf

# Text, or a workbook's number. Anything else, such as a date or #N/A, has become its text.
Cell = str | float

_NOTE = re.compile(r"[(\[{].*?[)\]}]")
_CURRENCY = re.compile(r"^(r\$|brl)|(r\$|brl|reais)$")
_NEGATIVE = re.compile(r"[-\u2212\u2013](.+)|(.+)-|\((.+)\)").fullmatch
# A group mark and the decimal mark are never the same sign.
_NUMBER = re.compile(
    r"(?P<whole>[0-9]*|[1-9][0-9]{0,2}(?P<mark>[., '])[0-9]{3}(?:(?P=mark)[0-9]{3})*)"
    r"(?:(?!(?P=mark))[.,](?P<part>[0-9]+))?"
).fullmatch
_TWO_WAYS = re.compile(r"([1-9][0-9]{0,2})[.,]([0-9]{3})").fullmatch
_SCIENTIFIC = re.compile(r"[0-9]([.,][0-9]+)?e\+[0-9]+", re.IGNORECASE).fullmatch
_LOST_DIGITS = "has lost digits to scientific notation: format the column as text"
_CPF = re.compile(r"""(?:'|=")?([0-9][0-9. /\u2010-\u2015-]*?)(?:[.,]0)?"?""").fullmatch


def text(cell: Cell) -> str:
    return cell if isinstance(cell, str) else f"{cell:.15g}"


def words(cell: Cell) -> str:
    """Without case, accents, punctuation or a note in brackets."""
    plain = unicodedata.normalize("NFKD", _NOTE.sub(" ", text(cell)[:200]).casefold())
    return " ".join(re.findall("[a-z0-9]+", re.sub("[\u0300-\u036f]|r\\$", "", plain)))


def has_cpf(cell: Cell) -> bool:
    return bool(re.search(r"[0-9]{3}\.?[0-9]{3}\.?[0-9]{3}-?[0-9]{2}", text(cell)))


def says_total(cell: Cell) -> bool:
    return bool(re.match(r"(valor |grand )?(total|totais|totals|soma|sum)\b", words(cell)))


def is_number(cell: Cell) -> bool:
    bare = re.sub(r"\s|r?\$|brl|reais", "", text(cell)[:60].casefold())
    return bool(re.fullmatch(r"[(-]?[.,]?[0-9][0-9.,']*[)-]?", bare))


def identifier(cell: Cell) -> str:
    """An id or a name, which must be whole. A dash is a blank."""
    written = " ".join(text(cell).split())
    if _SCIENTIFIC(written):
        raise ValueError(_LOST_DIGITS)
    if re.fullmatch(r"#[A-Z/0!?.]+", written):
        raise ValueError("is a formula's error")
    return written.strip("\u2013\u2014") if written != "-" else ""


def centavos(cell: Cell) -> int:
    """From reais, with their sign. A blank is zero."""
    amount = _from_text(cell) if isinstance(cell, str) else _from_number(cell)
    if abs(amount) > MAX_AMOUNT:
        raise ValueError("is more than the largest amount")
    return amount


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


def reais(amount: int) -> str:
    written = f"{abs(amount) // 100:_}".replace("_", ".")
    return f"{'-' * (amount < 0)}R$ {written},{abs(amount) % 100:02}"


def cpf(cell: Cell) -> str:
    """A spreadsheet takes a CPF for a number, and drops its leading zeros."""
    written = text(cell)[:40]
    if match := _CPF(written):
        return checked_cpf(re.sub("[^0-9]", "", match[1]).zfill(11))
    if _SCIENTIFIC(written):
        raise ValueError(_LOST_DIGITS)
    raise ValueError("not a valid CPF" if written else "has no CPF")
