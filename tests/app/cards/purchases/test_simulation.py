from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tests.app.cards.purchases.simulation import run

SEQUENCES, PART = 100_000, 5_000


def test_any_messages_in_any_order_and_with_repeats_do_what_the_model_does():
    firsts = range(0, SEQUENCES, PART)
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        seen = sum(pool.map(run, firsts, [PART] * len(firsts)), Counter())
    # It would prove little if the sequences missed some answer.
    outcomes = ("posted", "waiting", "suspense", "no_effect")
    wanted = [("reversal", None, outcome) for outcome in outcomes]
    wanted += [(kind, code, None) for kind in ("first", "increment") for code in ("12", "51", "62")]
    wanted += [("increment", "10", "posted"), ("alone", None, "posted"), "repeat"]
    assert [answer for answer in wanted if seen[answer] < 100] == []
