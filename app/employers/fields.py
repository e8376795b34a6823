"""The field types for Brazilian tax ids: a person's CPF and a company's CNPJ."""

from typing import Annotated

import stdnum.br.cnpj
from pydantic import AfterValidator, Field

from app.platform.cpfs import checked_cpf


def _checked_cnpj(number: str) -> str:
    try:
        return stdnum.br.cnpj.validate(number)
    except ValueError:
        raise ValueError("not a valid CNPJ") from None


Cpf = Annotated[
    str,
    Field(
        pattern=r"^[0-9. -]{11,20}$",
        description="Punctuation is optional.",
        examples=["529.982.247-25"],
    ),
    AfterValidator(checked_cpf),
]
Cnpj = Annotated[
    str,
    Field(
        pattern=r"^[0-9A-Za-z./ -]{14,24}$",
        description="Numeric or alphanumeric. Punctuation is optional.",
        examples=["11.222.333/0001-81"],
    ),
    AfterValidator(_checked_cnpj),
]
