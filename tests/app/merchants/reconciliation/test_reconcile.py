import csv
import json
from datetime import datetime, timedelta

import pytest

from tests.support.client import expect, new_id
from tests.support.clock import ZONE
from tests.support.sheets import clearing


@pytest.mark.both_engines
def test_what_is_missing_or_differs_is_listed(api, tmp_path):
    processor, first = new_id(), datetime.now(ZONE).date()
    token = api.deployment.token("processor", processor)
    card, other = (api.give(api.holder(), meal=10**6).card for _ in range(2))

    def buy(name, amount, card=card, **more):
        return api.buy(card, amount, token=token, external_id=name, **more)

    def follow(endpoint, name, original, **fields):
        answer = api.send(
            endpoint, card, processor, external_id=name, original_external_id=original, **fields
        )
        expect(answer, 201)

    for name in ("same", "cheaper", "=absent", "elsewhere", "undone", "refunded", "shared"):
        expect(buy(name, 1_000), 201)
    expect(buy("shared", 2_000, other), 201)
    expect(buy("declined", 10**7), 422)
    for name in ("held", "tipped"):
        expect(buy(name, 500, capture=False), 201)
    follow("captures", "capture", "tipped", amount=550)
    follow("reversals", "reversal", "undone")
    follow("refunds", "refund", "refunded", amount=300)

    rows = [
        "Compensação\nNSU;Tipo;Valor (R$);Estabelecimento",
        *("same;Compra;10,00;shop", "cheaper;;9,99;", "elsewhere;;10;bar", "capture;captura;5,50;"),
        *("refunded;;10;", "refund;Estorno;3,00;", "shared;;20;", "shared;;10;"),
        *("declined;;1;", "unknown;;2;", "Total;;75,49;"),
    ]
    file, out = tmp_path / "clearing.csv", tmp_path / "differences.csv"

    def reconcile(rows):
        file.write_text("\n".join(rows), encoding="cp1252")
        period = (f"--date={first}", f"--through={first + timedelta(1):%d/%m/%Y}")
        options = (f"--processor={processor}", f"--out={out}", "--json")
        done = api.deployment.run("reconcile", str(file), *period, *options)
        return done.returncode, json.loads(done.stdout)

    status, result = reconcile(rows)
    assert (status, result["rows"], result["matched"]) == (1, 10, 6)
    assert [tuple(found.values())[:4] for found in result["mismatches"]] == [
        ("amount_differs", "cheaper", 999, 1_000),
        ("amount_differs", "declined", 100, 0),
        ("merchant_differs", "elsewhere", 1_000, 1_000),
        ("missing_in_file", "=absent", None, 1_000),
        ("missing_in_ledger", "unknown", 200, None),
    ]
    assert [row[1] for row in csv.reader(out.read_text().splitlines())][4] == "'=absent"

    right = dict.fromkeys(("same", "cheaper", "=absent", "elsewhere"), 1_000)
    right |= {"tipped": 550, "refunded": 700}
    rows = ["external_id,amount_centavos,card_token", f"shared,1000,{card}", f"shared,2000,{other}"]
    rows += [f"{name},{amount}," for name, amount in right.items()]
    assert reconcile(rows) == (0, {"rows": 8, "matched": 8, "mismatches": []})

    repeats = ["refunded,1000,", "refund,-300,", "unknown,1,", "unknown,1,"]
    found = reconcile([*rows[:-1], "refunded,1000,", *repeats])[1]["mismatches"]
    assert [(one["row"], one["rows"]) for one in found] == [(9, [9, 10, 11]), (12, [12, 13])]
    assert [row[-1] for row in csv.reader(out.read_text().splitlines())][1] == "[9, 10, 11]"


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("external_id;amount\na;1.234", "row 2, amount: 1.234 could be read two ways"),
        ("external_id;amount\na;1\nTotal;2", "row 3, amount: is a total"),
        ("NSU;Valor\n1,23457E+11;1", "scientific notation"),
        ("NSU;Valor;Natureza\n1;1;Estorno", "row 1, Natureza: has refunds"),
        ("external_id;amount\na-1;", "row 2: needs both"),
        ("external_id;amount;type\na;1;fee", "row 2, type: is not"),
        ("external_id;amount (centavos)\na;1,50", "whole number"),
        ("external_id;price\na;1", "no column named amount"),
    ],
)
def test_a_doubtful_file_is_refused(content, fault):
    assert fault in str(clearing(content)[0])
