import pytest

from tests.app.cards.purchases.simulation import run

# In parts, so that parallel workers can share them.
SEQUENCES, PART = 100_000, 25_000


@pytest.mark.parametrize("first_seed", range(0, SEQUENCES, PART))
def test_any_messages_in_any_order_and_with_repeats_do_what_the_model_does(first_seed):
    seen = run(first_seed, PART)
    # It would prove little if the sequences missed some answer.
    outcomes = ("posted", "waiting", "suspense", "no_effect")
    wanted = [("reversal", None, outcome) for outcome in outcomes]
    wanted += [(kind, code, None) for kind in ("first", "increment") for code in ("12", "51", "62")]
    wanted += [("increment", "10", "posted"), ("alone", None, "posted"), "repeat"]
    assert [answer for answer in wanted if seen[answer] < 25] == []
