import pyarrow.parquet

from loadtests.harness.books import balance_faults
from loadtests.harness.database import connect
from tests.app.books.scenes import every_kind_of_event
from tests.support.client import every_row, expect
from tests.support.deployment import eventually
from tests.support.tiers import citus_in_drills

EVENTS = "SELECT to_jsonb(e) FROM ledger_events AS e ORDER BY wallet_id, sequence"
BALANCES = "SELECT * FROM account_balances ORDER BY wallet_id, account"


def let_the_worker_catch_up(office):
    worker = office.worker()
    waiting = "SELECT 1 FROM outbox UNION ALL SELECT 1 FROM requests WHERE due_at < now()"
    eventually(lambda: not office.database.rows(waiting))
    office.stop(worker)


@citus_in_drills
def test_months_go_to_parquet_and_come_back(office, tmp_path):
    worker = office.worker()
    holder, idle = every_kind_of_event(office), office.give(office.holder(), food=5)
    expect(office.set_program(fees={"settle_after_days": None}), 200)
    office.stop(worker)
    wallet, early = f"/v1/wallets/{holder.wallet}", office.clock.now().isoformat()
    first = expect(office.buy(holder.card, 11, external_id="once"), 201)
    month = office.clock.next_month()
    expect(office.buy(holder.card, 12), 201)
    folder = tmp_path / "archive"
    archive = ("archive", f"--dir={folder}", "--keep=0", "--yes")
    assert office.bolso(*archive)["months"] == []
    office.clock.next_month()
    office.bolso("close-day")
    assert "Let `bolso worker` catch up" in office.fails(*archive)
    let_the_worker_catch_up(office)
    late = office.clock.now().isoformat()
    office.clock.next_day()
    expect(office.buy(holder.card, 13), 201)

    def state():
        return [
            office.database.rows(BALANCES),
            office.get("/v1/reports/trial-balance").json(),
            office.get("/v1/reports/daily", date=str(month)).json(),
            office.get(f"{wallet}/balances", at=late).json(),
            *map(office.balances, (holder, idle)),
            office.payable("shop"),
        ]

    events, before = office.database.rows(EVENTS), state()
    statement = list(every_row(office, f"{wallet}/statement"))
    assert "--yes" in office.fails(*archive[:-1])
    assert office.bolso("archive", f"--dir={folder}")["months"] == []
    assert len(office.bolso(*archive, "--dry-run")["months"]) == 2
    assert office.database.rows(EVENTS) == events
    months = office.bolso(*archive)["months"]

    kept = len(office.database.rows(EVENTS))
    assert kept < 3
    assert pyarrow.parquet.read_table(folder).num_rows == len(events) - kept
    assert not office.database.value("SELECT to_regclass(%s)", [f"ledger_events_{month:%Y_%m}"])
    assert state() == before
    assert office.bolso("verify", "--deep")["events"] == kept
    with connect(office.database.service_url) as ledger:
        assert balance_faults(ledger) == []
    assert office.buy(holder.card, 11, external_id="once").json() == first
    assert office.post(holder.undo, external_id="undo", reason="Wrong pocket").status_code == 201
    for answer in (
        office.post(holder.undo, external_id="another", reason="Again"),
        office.get(f"/v1/transactions/{first['transaction_id']}"),
        office.get(f"{wallet}/balances", at=early),
        office.get(f"{wallet}/statement", to=early),
        office.get("/v1/merchants/shop/statement", to=early),
        office.get("/v1/reports/trial-balance", at=early),
    ):
        assert expect(answer, 410)["code"] == "archived"
    for path in (f"{wallet}/statement", f"{wallet}/events", "/v1/merchants/shop/statement"):
        assert "archived_before" in expect(office.get(path), 200), path
    assert "archived_before" not in office.get(f"{wallet}/statement", **{"from": late}).json()
    if office.database.is_citus:
        office.bolso(
            "cluster",
            "isolate",
            holder.wallet,
            "--yes",
            "--ignore=partitions",
            "--ignore=clock_skew",
        )

    # What stands in for the archived events is checked too, and nothing is rebuilt from it.
    for change, undo, fault in [
        ("balances = '{\"food\": 6}'", "balances = '{\"food\": 5}'", "the archived legs"),
        ("turnover = turnover - 'bank'", "turnover = turnover || '{\"bank\": [5, 0]}'", "for bank"),
    ]:
        snapshot = f"UPDATE balance_snapshots SET %s WHERE wallet_id = '{idle.uuid}'"
        office.tamper(snapshot % change)
        assert fault in office.fails("rebuild")
        assert office.balances(idle) == {"food": 5}
        office.tamper(snapshot % undo)

    restore = ("archive", f"--dir={folder}", f"--restore={month:%Y-%m}", "--yes")
    file = folder / months[0]["file"]
    content = file.read_bytes()
    file.write_bytes(content[:100] + bytes([content[100] ^ 1]) + content[101:])
    assert "is not the file that was archived" in office.fails(*restore)
    file.write_bytes(content)
    office.bolso(*restore)
    assert office.database.rows(EVENTS) == events
    assert state() == before
    assert list(every_row(office, f"{wallet}/statement")) == statement
    assert office.bolso("verify", "--deep")["events"] == len(events)


@citus_in_drills
def test_a_damaged_month_is_not_dropped(office, tmp_path):
    holder = office.give(office.holder(), meal=100)
    expect(office.buy(holder.card, 10), 201)
    let_the_worker_catch_up(office)
    office.clock.next_month()
    office.bolso("close-day")
    office.tamper("UPDATE ledger_events SET actor = 'someone' WHERE type = 'adjustment'")
    events = office.database.rows(EVENTS)
    said = office.fails("archive", f"--dir={tmp_path}", "--keep=0", "--yes")
    assert f"Event 3 of wallet {holder.uuid} does not match its hash" in said
    assert office.database.rows(EVENTS) == events
    assert not office.database.rows("SELECT * FROM archived_months")
