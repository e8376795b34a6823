"""`bolso load`: the commands for load tests."""

from typing import Annotated

import typer

load = typer.Typer(help="Seed test data and measure speed.", no_args_is_help=True)

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


@load.command()
def seed(
    wallets: Annotated[int, typer.Option(min=1, max=10_000_000)] = 100_000, as_json: AsJson = False
) -> None:
    """Make cards load-1 to load-N, each with R$ 1,000,000 in every pocket. Safe to repeat."""
    import json

    from loadtests.seed import seed_wallets

    seconds = seed_wallets(wallets)
    if as_json:
        print(json.dumps({"wallets": wallets, "seconds": round(seconds, 1)}))
    else:
        print(f"Cards load-1 to load-{wallets} are ready, after {seconds:.1f} s.")
