"""Finds CPFs in text that callers chose, so that events and logs can do without them."""

import re
from collections.abc import Callable
from contextlib import suppress

from stdnum.br.cpf import compact, is_valid, validate

MASK = "***"

# Not within a longer number or a hexadecimal id, where such digits come together by chance.
_LIKE_A_CPF = re.compile(
    r"(?:(?<![0-9a-f])|(?<=cpf))[0-9]{3}[. ]?[0-9]{3}[. ]?[0-9]{3}[-. ]?[0-9]{2}(?![0-9a-f])"
)


def without_cpfs(text: str, replacement: Callable[[str], str] = lambda _: MASK) -> str:
    """Only a number with the right check digits counts. `stand_in` gets its 11 digits."""
    return _LIKE_A_CPF.sub(lambda m: replacement(compact(m[0])) if is_valid(m[0]) else m[0], text)


def cpfs_in(text: str) -> set[str]:
    """Also amid other digits, or as the whole text after a spreadsheet has dropped its zeros."""
    long_numbers = re.findall("[0-9]{11,}", re.sub("[-. ]", "", text.zfill(11)))
    numbers = {
        digits[start : start + 11] for digits in long_numbers for start in range(len(digits) - 10)
    }
    return set(filter(is_valid, numbers))


def checked_cpf(number: str) -> str:
    with suppress(ValueError):
        digits = validate(number)
        # One digit repeated passes the check, but is never issued: people type it for "none".
        if len(set(digits)) > 1:
            return digits
    raise ValueError("not a valid CPF")
