"""What metrics and decision lines cost the purchase rate: `python -m loadtests.telemetry 2>log`.

The APIs log to standard error, so send that where production's log would go.
"""

import sys
from dataclasses import replace
from statistics import median
from typing import Annotated

import typer

from loadtests.benchmarks.purchases import Purchases
from loadtests.harness.database import full_rate_connections
from loadtests.harness.deployment import extra_api
from loadtests.harness.seed import funded_cards


def main(
    rounds: Annotated[int, typer.Option(min=1, max=1000)] = 20,
    seconds: Annotated[int, typer.Option(min=1, max=600)] = 2,
) -> None:
    """Runs many short pairs, since a machine's speed drifts by more than the difference."""
    cards, ratios = funded_cards(), []
    with (
        extra_api(output=sys.stderr, BOLSO_METRICS="true", BOLSO_LOG_DECISIONS="true") as on,
        extra_api(output=sys.stderr, BOLSO_METRICS="false", BOLSO_LOG_DECISIONS="false") as off,
    ):
        purchases = Purchases(on, cards, full_rate_connections())
        for api in (on, off):
            replace(purchases, api=api).warm_up()
        for number in range(rounds):
            order = (on, off) if number % 2 else (off, on)
            rates = {api: replace(purchases, api=api).at_full_rate(seconds) for api in order}
            ratios.append(rates[on] / rates[off])
            print(f"With: {rates[on]:,.0f} a second. Without: {rates[off]:,.0f}.", flush=True)
    purchases.check_books()
    print(f"The median cost is {1 - median(ratios):.1%} of the rate.")


if __name__ == "__main__":
    typer.run(main)
