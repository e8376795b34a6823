"""What metrics and decision lines cost the purchase rate: `python -m loadtests.telemetry 2>log`.

The log goes where standard error does, so send that where production's would go.
"""

import sys
from contextlib import ExitStack
from statistics import median
from typing import Annotated

import typer

from loadtests.harness import seed
from loadtests.harness.books import check_books
from loadtests.harness.database import connect_to_ledger, full_rate_connections
from loadtests.harness.deployment import extra_api
from loadtests.harness.generator import send_all
from loadtests.harness.wrk import run_wrk


def main(
    rounds: Annotated[int, typer.Option(min=1, max=1000)] = 20,
    seconds: Annotated[int, typer.Option(min=1, max=600)] = 2,
) -> None:
    """Many short pairs of runs, since a machine drifts by more than the difference."""
    cards, connections, ratios = seed.funded_cards(), full_rate_connections(), []
    with ExitStack() as servers:
        on, off = (
            servers.enter_context(
                extra_api(output=sys.stderr, BOLSO_METRICS=value, BOLSO_LOG_DECISIONS=value)
            )
            for value in ("true", "false")
        )
        tallies = [send_all(api, seed.NAME, range(1, cards + 1)) for api in (on, off)]
        for number in range(rounds):
            rates = {}
            for api in (on, off) if number % 2 else (off, on):
                rates[api], tally = run_wrk(api, cards, seconds, connections)
                tallies.append(tally)
            ratios.append(rates[on] / rates[off])
            print(f"With: {rates[on]:,.0f} a second. Without: {rates[off]:,.0f}.", flush=True)
    with connect_to_ledger() as ledger:
        check_books(ledger, tallies)
    print(f"The median cost is {1 - median(ratios):.1%} of the rate.")


if __name__ == "__main__":
    typer.run(main)
