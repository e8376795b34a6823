import pytest

from app.cards.registry.rules import MAX_CARDS
from app.local.company import made_up_cpf
from tests.support.client import every_row, expect, new_id
from tests.support.sheets import enrolment

A, B, C = map(made_up_cpf, (11, 12, 13))


@pytest.mark.both_engines
def test_employees_and_cards_are_enrolled_once(api):
    company = {"external_id": new_id(), "name": "Nova Ltda", "cnpj": "12.ABC.345/01DE-35"}
    employer, (one, two, three) = (
        api.post("/v1/employers", **company).json()["id"],
        (new_id() for _ in range(3)),
    )
    file = (
        "Admissões\nMatrícula;Nome;CPF;Cartão;Setor\n"
        f"7;João;{int(A)};{one};TI\n7;João;{A};{two};TI\n\n;Maria;{B};-;RH\n{C};Zé;{C};{three};\n"
        "Total;3\nGerado em 03/01/2027"
    ).encode("cp1252")

    def wallets():
        return {w["cpf"]: w for w in every_row(api, f"/v1/employers/{employer}/wallets")}

    counts = {"created": 3, "existing": 0, "cards": 3}
    assert expect(api.upload(employer, file, "wallets", dry_run=True), 200) == counts
    assert wallets() == {}
    assert expect(api.upload(employer, file, "wallets"), 200) == counts
    made = wallets()
    assert (made[A]["name"], made[A]["external_id"]) == ("João", "7")
    assert C not in made[C]["external_id"]
    owners = [api.get(f"/v1/cards/{card}").json()["wallet_id"] for card in (one, two, three)]
    assert owners == [made[cpf]["id"] for cpf in (A, A, C)]
    assert api.upload(employer, file, "wallets").json() == counts | {"created": 0, "existing": 3}
    assert wallets() == made


@pytest.mark.parametrize(
    ("name", "card"),
    [
        *(("Ana", card) for card in ("Sim", "#N/D", "1,23457E+15", "4111-1111-1111-1111")),
        *((name, "") for name in ("#N/D", "JoÃ£o", "João".encode("cp850").decode("cp1252"))),
    ],
)
def test_junk_is_no_name_and_no_card(name, card):
    faults = enrolment(f"CPF;Nome;Cartão\n{A};{name};{card}")
    assert [(f.row, f.column) for f in faults] == [(2, "Cartão" if card else "Nome")]


def test_a_fault_refuses_the_whole_file(api):
    holder, stranger = api.holder(), api.holder()
    taken = api.get(f"/v1/wallets/{holder.wallet}").json()["external_id"]
    rows = [
        "cpf,name,staff number,card_token",
        f"{made_up_cpf(800_000_001)},Fine,1,{new_id()}",
        f"{made_up_cpf(800_000_002)},,2,4111111111111111",
        f"{made_up_cpf(800_000_003)},Same number,1,",
        f"{made_up_cpf(800_000_004)},Known number,{taken},",
        f"{made_up_cpf(800_000_005)},Known card,5,{stranger.card}",
        f"{made_up_cpf(800_000_001)},Same CPF,6,",
    ]
    answer = api.upload(holder.employer, "\n".join(rows), "wallets")
    assert [(fault["row"], fault["column"]) for fault in expect(answer, 400)["errors"]] == [
        (3, "name"),
        (3, "card_token"),
        (4, "staff number"),
        (5, "staff number"),
        (6, "card_token"),
        (7, "cpf"),
    ]
    assert "4111" not in answer.text
    assert len(list(every_row(api, f"/v1/employers/{holder.employer}/wallets"))) == 1


def enrol_twice(api, employer, rows):
    """As the employer. The dry run must say what the real run then does."""
    token = api.deployment.token("employer", employer_id=employer)
    file = "\n".join(["cpf;name;card_token", *rows])
    dry, real = (
        api.request(
            "POST", f"/v1/employers/{employer}/wallets/file?{query}", token=token, content=file
        )
        for query in ("dry_run=true", "dry_run=false")
    )
    assert (dry.status_code, dry.json()) == (real.status_code, real.json())
    return real


def test_a_dry_run_refuses_the_cards_that_the_real_run_would(api):
    holder, stranger, newcomer = api.holder(), api.holder(), made_up_cpf(800_000_011)
    rows = [f"{newcomer};New;{card}" for card in (stranger.card, newcomer)]
    rows += [f"{holder.cpf};Titular;{new_id()}" for _ in range(MAX_CARDS)]
    refusal = expect(enrol_twice(api, holder.employer, rows), 400)
    assert [(fault["row"], fault["message"]) for fault in refusal["errors"]] == [
        (2, "can't be used"),
        (3, "has the cardholder's CPF, which its hash in the events would give away"),
        (MAX_CARDS + 3, f"A wallet may have at most {MAX_CARDS} cards."),
    ]
    assert api.get(f"/v1/wallets/{holder.wallet}/balances").json()["version"] == 2


def test_a_new_card_of_a_funded_wallet_is_inactive(api):
    funded, first, second = api.give(api.holder(), meal=1), new_id(), new_id()
    rows = [f"{funded.cpf};Titular;{card}" for card in (funded.card, first)]
    rows.append(f"{made_up_cpf(800_000_012)};New;{second}")
    counts = {"created": 1, "existing": 1, "cards": 3, "inactive_cards": 1}
    assert expect(enrol_twice(api, funded.employer, rows), 200) == counts
    statuses = [api.get(f"/v1/cards/{c}").json()["status"] for c in (funded.card, first, second)]
    assert statuses == ["active", "inactive", "active"]
