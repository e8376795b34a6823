"""Validates CPFs (Brazilian tax ids), and finds them in text so logs and events can omit them."""

import re
from collections.abc import Callable
from contextlib import suppress

from stdnum.br.cpf import compact, is_valid, validate

MASK = "***"

# It does not match inside a longer number or a hexadecimal id, where such digits occur by chance.
_LIKE_A_CPF = re.compile(
    r"(?:(?<![0-9a-f])|(?<=cpf))[0-9]{3}[. ]?[0-9]{3}[. ]?[0-9]{3}[-. ]?[0-9]{2}(?![0-9a-f])"
)


def without_cpfs(text: str, replacement: Callable[[str], str] = lambda _: MASK) -> str:
    """Replaces each number with a CPF's check digits. `replacement` is given the 11 digits."""
    return _LIKE_A_CPF.sub(lambda m: replacement(compact(m[0])) if is_valid(m[0]) else m[0], text)


def cpfs_in(text: str) -> set[str]:
    """Finds CPFs inside longer numbers too, and a CPF whose leading zeros a spreadsheet dropped."""
    long_numbers = re.findall("[0-9]{11,}", re.sub("[-. ]", "", text.zfill(11)))
    numbers = {
        digits[start : start + 11] for digits in long_numbers for start in range(len(digits) - 10)
    }
    return set(filter(is_valid, numbers))


def checked_cpf(number: str) -> str:
    with suppress(ValueError):
        digits = validate(number)
        # Eleven equal digits pass the check, but are never issued. People type them for "none".
        if len(set(digits)) > 1:
            return digits
    raise ValueError("not a valid CPF")
