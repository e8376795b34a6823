"""No id, event or log line leads to a CPF."""

from uuid import UUID

from app.employers.employees.rules import OpenWallet
from app.ledger.commands import Request, fingerprint
from app.ledger.pseudonyms import Pseudonyms, read_pseudonyms
from app.platform.ids import EMPLOYER, WALLET
from schema.migrate import migrate
from tests.schema.statements import refusal, rolled_back
from tests.support.client import expect, new_id
from tests.support.deployment import eventually
from tests.support.memory import EMPLOYER_ID, MemoryWallet

CPF, PUNCTUATED = "52998224725", "529.982.247-25"


def person(employer, cpf=CPF):
    return {"external_id": cpf, "employer_id": employer, "name": "Titular", "cpf": cpf}


def unkeyed(employer, external_id):
    return WALLET.format(WALLET.derive(EMPLOYER.parse(employer), external_id))


def test_pseudonyms_depend_on_the_key_and_never_change():
    one, other = Pseudonyms(b"1" * 32, False), Pseudonyms(b"2" * 32, False)
    employer = UUID(int=1)
    assert str(one.wallet_id(employer, CPF)) == "b9f51afb-a455-8d52-8584-a77c9a1625fe"
    assert one.conceal(CPF) == one.conceal(PUNCTUATED) == "withheld-d3b1f8fcb3ac14cd"
    assert other.wallet_id(employer, CPF) != one.wallet_id(employer, CPF)
    assert other.conceal(CPF) != one.conceal(CPF)


def test_a_wallet_named_by_its_cpf_leaves_no_trace_of_it(api):
    employer = api.employer(100)
    wallet = expect(api.post("/v1/wallets", **person(employer)), 201)["id"]
    assert wallet != unkeyed(employer, CPF)
    again = api.post("/v1/wallets", **person(employer))
    assert (again.json()["id"], again.headers["Idempotent-Replayed"]) == (wallet, "true")
    card = new_id()
    expect(api.post(f"/v1/wallets/{wallet}/cards", card_token=card), 201)
    order = api.order(employer, [{"cpf": CPF, "pocket": "meal", "amount": 100}])
    api.completed(employer, expect(order, 202)["id"])
    expect(api.buy(card, 1, merchant_name=f"TITULAR {CPF}"), 201)
    expect(api.adjust(wallet, "bank", "pocket:meal:available", 1, reason=f"For {PUNCTUATED}"), 201)
    own = api.deployment.token("cardholder", CPF, wallet_id=wallet)
    options = {"headers": {"X-Correlation-ID": f"app-{CPF}"}, "json": {"status": "blocked"}}
    expect(api.request("PATCH", f"/v1/cards/{card}", token=own, **options), 200)
    expect(api.request("PATCH", "/v1/cards/unknown", token=own, **options), 404)

    [block] = api.get(f"/v1/wallets/{wallet}/events", type="card_status_changed").json()["data"]
    assert block["actor"] == api.deployment.run("actor", PUNCTUATED).stdout.strip()
    logs = [process.log for process in api.deployment.processes]
    eventually(lambda: any("app-***" in log.read_text() for log in logs))
    assert not any(CPF in log.read_text() for log in logs)
    events = "SELECT e::text, fingerprint FROM ledger_events e WHERE employer_id = %s"
    stored = api.database.rows(events, [EMPLOYER.parse(employer)])
    assert [fingerprint for _, fingerprint in stored] == [None] * 9
    assert not any(CPF in row or PUNCTUATED in row for row, _ in stored)


def test_each_ledger_has_its_own_key_which_the_reader_cannot_read(api, postgres_servers):
    # Migrated from nothing, since a copy of a template would have the template's key.
    other, database = postgres_servers.new_database(), api.database
    migrate(other.admin_url, other.service_url)
    assert read_pseudonyms(other.service_url) != read_pseudonyms(database.service_url)
    with rolled_back(database.service_url) as connection:
        connection.execute(f'SET ROLE "{database.value("SELECT reader_role FROM ledger")}"')
        assert refusal(connection, "TABLE pseudonym_key") == "InsufficientPrivilege"


def test_the_event_that_opens_a_wallet_leaves_its_external_id_out():
    memory = MemoryWallet()
    request = Request("wallet", CPF, fingerprint({}))
    expect(memory.run(OpenWallet, employer_id=EMPLOYER_ID, request=request), 201)
    assert CPF not in repr(memory.events)
    assert memory.damage() == []
