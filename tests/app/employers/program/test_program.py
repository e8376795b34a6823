from functools import partial

import pytest

from tests.app.cards.purchases.script import play
from tests.support.client import at_once, expect, faulty_fields
from tests.support.deployment import eventually


def program(api):
    return expect(api.get("/v1/program"), 200)


def with_pocket(api, pocket, **changes):
    pockets = [*program(api)["pockets"], {"pocket": pocket, "name": "Cultura"}]
    return expect(api.set_program(pockets=pockets, **changes), 200)


def without_pocket(api, pocket):
    now = program(api)
    pockets = [named for named in now["pockets"] if named["pocket"] != pocket]
    routes = {mcc: names for mcc, names in now["routes"].items() if pocket not in names}
    return api.set_program(pockets=pockets, routes=routes)


@pytest.mark.both_engines
def test_the_default_program(api):
    default = program(api)
    assert [p["pocket"] for p in default["pockets"]] == [
        "meal",
        "food",
        "mobility",
        "health",
        "free",
    ]
    assert (default["routes"]["5462"], len(default["routes"])) == (["meal", "food"], 26)
    assert (default["fallback"], default["hold_seconds"]) == ("split", 7 * 24 * 3600)
    assert not any([*default["limits"].values(), *default["fraud"].values()])


def test_an_employer_keeps_the_limits_that_its_terms_do_not_name(issuer):
    holder = issuer.give(issuer.holder(), meal=1_000)
    terms = {holder.employer: {"limits": {"day_count": 2}}}
    expect(issuer.set_program(limits={"purchase_amount": 50}, employers=terms), 200)
    play(issuer, holder, "buy 60 alone -> 61; buy 50 alone")
    # What is read and sent back has a null for each of the others.
    expect(issuer.set_program(limits={"purchase_amount": 70}), 200)
    play(issuer, holder, "buy 71 alone -> 61; buy 70 alone; buy 1 alone -> 65")


def test_a_change_holds_at_once_in_every_process_and_events_name_their_version(issuer):
    holder = issuer.give(issuer.holder(), meal=100)
    for blocked, code in [(["5812"], "57"), ([], "00")] * 2:
        version = expect(issuer.set_program(blocked_mccs=blocked), 200)["version"]
        for _ in issuer.deployment.api_urls:
            assert issuer.buy(holder.card, 1).json()["response_code"] == code
        events = issuer.get(f"/v1/wallets/{holder.wallet}/events", order="newest", limit=2)
        assert [event["program_version"] for event in events.json()["data"]] == [version] * 2


@pytest.mark.both_engines
def test_a_repeat_makes_no_version_and_changes_at_once_each_make_one(issuer):
    before = program(issuer)
    assert expect(issuer.set_program(), 200) == before
    answers = at_once(
        [partial(issuer.set_program, hold_seconds=n, version=None) for n in range(100, 106)]
    )
    versions = sorted(expect(answer, 200)["version"] for answer in answers)
    assert versions == [before["version"] + n for n in range(1, 7)]


def save(api, document):
    return api.request("PUT", "/v1/program", json=document)


def test_a_stale_version_is_refused_and_a_repeat_is_harmless(issuer):
    read = program(issuer)
    block = read | {"blocked_merchants": ["shop"]}
    blocked = expect(save(issuer, block), 200)
    assert expect(save(issuer, block), 200) == blocked
    for version in (read["version"], 0, blocked["version"] + 1):
        refused = save(issuer, read | {"hold_seconds": 60, "version": version})
        assert expect(refused, 409)["code"] == "version_conflict"
    assert program(issuer) == blocked

    later = expect(issuer.set_program(hold_seconds=60), 200)
    expect(save(issuer, block), 409)
    assert program(issuer) == later
    del block["version"]
    assert expect(save(issuer, block), 200) == blocked | {"version": later["version"] + 1}


def test_of_admins_who_save_one_version_at_once_only_one_succeeds(issuer):
    read = program(issuer)
    answers = at_once([partial(save, issuer, read | {"hold_seconds": n}) for n in range(1, 7)])
    assert sorted(answer.status_code for answer in answers) == [200] + [409] * 5
    assert [answer.json() for answer in answers if answer.is_success] == [program(issuer)]


@pytest.mark.both_engines
def test_a_pocket_of_the_issuers_own_stays_while_it_is_in_use(issuer):
    with_pocket(issuer, "culture", routes={"7832": ["culture"]})
    holder = issuer.holder(culture=40)
    path = f"/v1/wallets/{holder.wallet}/balances"
    for script in ("buy 0 alone", "hold 40 cinema", "capture 45 cinema"):
        play(issuer, holder, script, "p")
        assert expect(without_pocket(issuer, "culture"), 409)["code"] == "pocket_in_use"
    issuer.give(holder, culture=5)
    expect(without_pocket(issuer, "culture"), 200)
    eventually(lambda: "culture" not in issuer.get(path).json()["pockets"])
    play(issuer, holder, "refund 45 cinema", "p")
    assert issuer.books(holder.wallet) == {"suspense": 45}


def test_a_pocket_named_null_can_be_funded(issuer):
    with_pocket(issuer, "null")
    assert issuer.balances(issuer.holder(null=7, meal=3)) == {"null": 7, "meal": 3}


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"routes": {"5812": ["nothing"]}}, "routes.5812"),
        ({"routes": {"581": ["meal"]}}, "routes.581.[key]"),
        ({"limits": {"day_amount": 0}}, "limits.day_amount"),
        ({"limit": {}}, "limit"),
    ],
)
def test_a_faulty_program_names_its_field_and_changes_nothing(api, changes, field):
    before = program(api)
    assert faulty_fields(api.set_program(**changes)) == [field]
    assert program(api) == before


def test_every_part_of_a_program_is_stored(issuer):
    changes = {
        "routes": {"5812": ["free", "meal"]},
        "merchant_overrides": {"shop": "5812"},
        "fallback": "whole",
        "blocked_merchants": ["other"],
        "blocked_mccs": ["7832"],
        "hold_seconds_by_mcc": {"5542": 7_200},
        "fraud": {"velocity": {"count": 2, "seconds": 600}, "repeat": {"seconds": 60}},
    }
    before = program(issuer)
    expect(issuer.set_program(**changes), 200)
    assert program(issuer) == before | changes | {"version": before["version"] + 1}
