"""The columns that say who an employee is, by the `words` of their headers."""

CPF = dict.fromkeys(
    (
        *("cpf", "c p f", "n cpf", "no cpf", "numero do cpf", "cpf number", "employee cpf"),
        *("cpf do funcionario", "cpf do colaborador", "cpf do beneficiario", "cpf do empregado"),
        *("cpf funcionario", "cpf colaborador"),
    ),
    "CPF",
)
NAME = (
    *("nome", "nome completo", "funcionario", "colaborador", "empregado", "beneficiario"),
    *("nome do funcionario", "nome do colaborador", "nome do beneficiario"),
    *("name", "full name", "employee", "employee name"),
)
STAFF_NUMBER = (
    *("matricula", "mat", "n matricula", "no matricula", "numero da matricula", "registro", "re"),
    *("chapa", "codigo", "cod", "id", "external id"),
    *("staff number", "staff no", "staff id", "employee number", "employee no", "employee id"),
)
# Digits that are never money.
OTHER_NUMBERS = (
    *("n", "no", "item", "seq", "linha", "centro de custo", "cost center", "cost centre"),
    *("filial", "cnpj", "rg", "pis", "cep", "telefone", "celular", "phone"),
    *("competencia", "mes", "ano", "month", "year"),
)
