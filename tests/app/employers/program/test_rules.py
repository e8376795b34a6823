from zoneinfo import ZoneInfo

import pytest

from app.employers.program.rules import check_program
from app.ledger.program import Limits, Program, ProgramDocument, ProgramVersion
from app.platform.ids import EMPLOYER
from app.platform.problems import RefusedError
from tests.app.cards.purchases.script import parse_books, play
from tests.support.memory import EMPLOYER_ID, Memory, program_with

POCKETS = [{"pocket": "meal", "name": "A"}, {"pocket": "free", "name": "B"}]


@pytest.mark.parametrize(
    ("changes", "script", "books"),
    [
        ({"fallback": "none"}, "buy 101 alone -> 51; buy 9 cinema", "meal=100 free=141 shop=9"),
        ({"fallback": "none"}, "capture 110 first", "meal:owed=10 free=150 shop=110"),
        ({"fallback": "whole"}, "buy 100", "free=150 shop=100"),
        ({"fallback": "whole"}, "buy 151 alone -> 51; buy 101", "meal=100 free=49 shop=101"),
        ({"fallback": "whole"}, "buy 200 partial -> 10", "meal=100 shop=150"),
        ({"fallback": "whole"}, "buy 90; increment 20 -> 51", "meal=10 free=150 shop=90"),
        ({"fallback": "whole"}, "hold 101; capture 111", "meal=100 free=39 shop=111"),
        ({"fallback": "whole"}, "capture 160 first", "meal:owed=60 free=150 shop=160"),
        ({"routes": {"5812": ["free", "meal"]}}, "buy 160", "meal=90 shop=160"),
        ({"merchant_overrides": {"shop": "5812"}}, "buy 9 cinema", "meal=91 free=150 shop=9"),
        (
            {"merchant_overrides": {"shop": "5812"}},
            "buy 9; refund 9 cinema alone",
            "meal=100 free=150",
        ),
        (
            {"blocked_merchants": ["other"]},
            "buy 9 elsewhere alone -> 57; buy 9",
            "meal=91 free=150 shop=9",
        ),
        (
            {"blocked_mccs": ["7832"]},
            "buy 9 cinema -> 57; capture 9 cinema",
            "meal=100 free=141 shop=9",
        ),
    ],
)
def test_where_money_may_be_spent(changes, script, books):
    memory = Memory(program_with(**changes), meal=100, free=150)
    play(memory, memory.holder, script)
    assert memory.books() == parse_books(books)
    assert memory.damage() == []


@pytest.mark.parametrize(
    ("employer_id", "script"),
    [(EMPLOYER_ID, "buy 101 alone -> 51; buy 51 -> 61"), (EMPLOYER.derive("other"), "buy 101")],
    ids=["its own", "another's"],
)
def test_an_employers_terms_hold_for_its_wallets_only(employer_id, script):
    terms = {"fallback": "none", "limits": {"purchase_amount": 50}}
    memory = Memory(program_with(employers={employer_id: terms}), meal=100, free=150)
    play(memory, memory.holder, script)


@pytest.mark.parametrize(
    ("terms", "limits"),
    [
        ({"fallback": "none"}, {"purchase_amount": 50, "day_count": 9}),
        ({"limits": {}}, {"purchase_amount": 50, "day_count": 9}),
        ({"limits": {"purchase_amount": 80}}, {"purchase_amount": 80, "day_count": 9}),
        (
            {"fallback": None, "limits": dict.fromkeys(Limits.model_fields) | {"month_count": 5}},
            {"purchase_amount": 50, "day_count": 9, "month_count": 5},
        ),
    ],
)
def test_terms_replace_limits_one_by_one_and_a_null_replaces_nothing(terms, limits):
    employer = EMPLOYER.derive("any")
    stored = {
        "version": 1,
        "pockets": [{"pocket": "free", "name": "Livre"}],
        "routes": {},
        "limits": {"purchase_amount": 50, "day_count": 9},
        "employers": {EMPLOYER.format(employer): terms},
    }
    arranged = Program(ProgramVersion.model_validate(stored), ZoneInfo("UTC"))
    assert arranged.limits(employer).model_dump(exclude_none=True) == limits
    assert arranged.limits(EMPLOYER.derive("other")) == Limits(**stored["limits"])


def check(**changes):
    check_program(ProgramDocument(**{"pockets": POCKETS, "routes": {}} | changes))


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"pockets": POCKETS[:1]}, "pockets"),
        ({"pockets": POCKETS[1:] * 2}, "pockets"),
        ({"routes": {"5812": ["nothing"]}}, "routes.5812"),
        ({"routes": {"5812": ["meal", "meal"]}}, "routes.5812"),
        ({"fees": {"basis_points": 361}}, "fees.basis_points"),
        ({"fees": {"merchants": {"shop": 361}}}, "fees.merchants.shop"),
        ({"fees": {"settle_after_days": 16}}, "fees.settle_after_days"),
    ],
)
def test_a_program_that_contradicts_itself_or_the_law_is_refused(changes, field):
    check(routes={"5812": ["meal"]}, fees={"basis_points": 360, "settle_after_days": 15})
    with pytest.raises(RefusedError) as refused:
        check(**changes)
    assert [fault.field for fault in refused.value.problem.errors] == [field]
