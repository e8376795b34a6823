"""The spreadsheet headers that identify an employee, as `cells.words` normalizes them."""

from itertools import product

_PERSON = ("funcionario", "colaborador", "empregado", "beneficiario")
_BEFORE = ("", "n ", "no ", "numero ", "n da ", "no da ", "numero da ", "numero do ", "employee ")
_AFTER = ("", *(f" {of}{person}" for of, person in product(("", "do "), _PERSON)))


def _spellings(*names: str) -> tuple[str, ...]:
    return tuple(map("".join, product(_BEFORE, names, _AFTER)))


CPF = dict.fromkeys(_spellings("cpf", "c p f", "cpf mf", "cpf number"), "CPF")
NAME = (*_spellings("nome", "nome completo", "name", "full name"), *_PERSON, "employee")
STAFF_NUMBER = (
    *_spellings("matricula", "matr", "mat", "registro", "re", "chapa", "cracha", "codigo", "cod"),
    *_spellings("id", "external id", "staff number", "staff no", "staff id"),
    *("employee number", "employee no"),
)
# These columns hold numbers that are never money.
OTHER_NUMBERS = (
    *("n", "no", "item", "seq", "linha", "centro de custo", "cost center", "cost centre"),
    *("filial", "cnpj", "rg", "pis", "cep", "telefone", "celular", "phone"),
    *("competencia", "mes", "ano", "month", "year"),
)
