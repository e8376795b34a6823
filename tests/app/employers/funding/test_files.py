import io
import json
from unittest.mock import ANY

import openpyxl

from tests.support.client import expect, faulty_fields


def test_a_file_is_tried_then_paid_once(api):
    one = api.holder(api.employer(200_000))
    other, employer = api.holder(one.employer), one.employer
    file = f"CPF;Refeição;Saúde\n{one.cpf};1.234,56;1\n{other.cpf};10;\n".encode("cp1252")
    tried = expect(api.upload(employer, file, external_id="may", dry_run=True), 200)
    assert tried["pockets"] == {"meal": 124_456, "health": 100}
    assert (tried["total"], tried["employees"], tried["available"]) == (124_556, 2, 200_000)
    assert faulty_fields(api.upload(employer, file)) == ["external_id"]

    order = expect(api.upload(employer, file, external_id="may"), 202)
    resaved = f"cpf,pocket,amount\n{other.cpf},meal,10\n{one.cpf},health,1\n{one.cpf},meal,1234.56"
    again = api.upload(employer, resaved, external_id="may")
    assert (again.json(), again.headers["Idempotent-Replayed"]) == (order, "true")
    assert api.upload(employer, f"{resaved[:-1]}7", external_id="may").status_code == 409
    assert api.upload(employer, file, dry_run=True).status_code == 422
    assert api.upload(employer, file, external_id="june").status_code == 422
    api.completed(employer, order["id"])
    assert api.balances(one) == {"meal": 123_456, "health": 100}
    assert api.balances(other) == {"meal": 1_000}


def test_every_fault_is_listed_and_nothing_moves(api):
    own, stranger = api.holder(api.employer(10**6)), api.holder()
    file = f"Maio\nCPF;meal;food\n{own.cpf};5;1.234\n{stranger.cpf};-1;\n{own.cpf};5;\n1;2;3;4"
    faults = expect(api.upload(own.employer, file, external_id="may"), 400)["errors"]
    places = [(fault["row"], fault["column"]) for fault in faults]
    assert places == [(3, "food"), (4, "meal"), (4, "CPF"), (5, "meal"), (6, None)]
    assert api.get(f"/v1/employers/{own.employer}").json()["available"] == 10**6
    expect(api.upload(own.employer, f"CPF;meal\n{own.cpf};5", external_id="may"), 202)


def test_a_dry_run_that_slipped_into_the_id_is_refused(api):
    holder = api.holder()
    api.deposit(holder.employer, 100)
    file = f"CPF;meal\n{holder.cpf};1,00\n"
    answer = api.upload(holder.employer, file, external_id="may?dry_run=true")
    assert [fault["field"] for fault in expect(answer, 400)["errors"]] == ["external_id"]


def test_a_tiny_workbook_of_billions_of_cells_is_refused(api):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "CPF", 1
    book.save(content := io.BytesIO())
    holder = api.holder(api.employer(500))
    answer = api.upload(holder.employer, content.getvalue(), dry_run=True)
    assert expect(answer, 400)["code"] == "invalid_file"
    expect(api.upload(holder.employer, f"CPF;meal\n{holder.cpf};5", dry_run=True), 200)


def test_the_commands(api, tmp_path):
    employer, file = api.employer(), tmp_path / "maio.csv"

    def bolso(command, *options):
        arguments = (command, str(file), f"--employer={employer}", *options)
        done = api.deployment.run(*arguments, api_url=api.deployment.api_urls[0])
        return done.returncode, done.stdout + done.stderr

    file.write_text("CPF;Nome;Refeição\n529.982.247-25;Ana;800,00\n")
    may = "fund", "--external-id=may"
    status, said = bolso(*may)
    assert (status, said.endswith("row 2, CPF: not an employee of this employer\n")) == (1, True)
    assert bolso("enrol") == (0, "1 new wallets, 0 that existed, and 0 cards.\n")
    status, said = bolso(*may, "--dry-run")
    assert (status, "is R$ 800,00, and the employer had R$ 0,00" in said) == (1, True)
    api.deposit(employer, 240_000)
    assert "R$ 800,00" in bolso("fund", "--dry-run")[1]
    assert json.loads(bolso(*may, "--json")[1])["credited"] == 80_000
    assert bolso("fund", "--external-id=june")[0] == 0
    status, said = bolso(*may)
    assert (status, "nobody was credited again" in said) == (0, True)
    file.write_text("CPF;Nome;Refeição\n529.982.247-25;Ana;790,00\n")
    assert bolso(*may, "--dry-run") == bolso(*may) == (1, ANY)
    assert api.get(f"/v1/employers/{employer}").json()["available"] == 80_000
