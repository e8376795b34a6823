"""What Locust's processes and the referee tell each other."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from loadtests.scenarios import MAX_RATE, MAX_SECONDS

Chore = Literal["payday", "rebalance"]


class Brief(Struct, kw_only=True):
    """The run that was asked for."""

    suite: str
    rate: Annotated[float, Meta(ge=1, le=MAX_RATE)]
    duration: Annotated[int, Meta(ge=1, le=MAX_SECONDS)]
    warm_up: Annotated[int, Meta(ge=0, le=3600)]
    p99_ms: Annotated[float, Meta(gt=0, le=3_600_000)]
    max_failures: Annotated[float, Meta(ge=0, le=1)]
    max_growth_mb: float | None
    chore: Chore | None
    generators: int
    out: str
    report_name: Annotated[str, Meta(pattern=r"^[\w-]*$")]
    audit: bool
    # In the web UI, stopping a run is how it ends.
    headless: bool = False


class Plan(Struct):
    """All that a generator needs, so that it does without settings, keys and a database."""

    brief: Brief
    run: str
    api: str
    company: str
    cards: int
    processor_token: str
    auditor_token: str


class Outcome(Struct, array_like=True, gc=False):
    """One request. Times are seconds: `due` since the start, and the others since it was due."""

    kind: str
    due: float
    until_sent: float
    until_answered: float
    failure: str | None


class Told(Struct, array_like=True, gc=False):
    """What a client knows of one card message. With no answer, the ledger may have it or not."""

    external_id: str
    verdict: Literal["posted", "declined", "unanswered"]
    card: int
    transaction_id: str | None
    # The centavos that it gives the merchant and puts on hold, if it is posted. None for a
    # reversal, which must undo whatever its original did.
    charged: int | None
    held: int


class Batch(Struct):
    """A generator's news."""

    generator: int
    second: float = 0
    cpu_seconds: float = 0
    outcomes: list[Outcome] = []
    told: list[Told] = []
    # Arrivals that were still to be sent when the time was up.
    unsent: int = 0
    last: bool = False


class Verdict(Struct):
    faults: list[str]
    lines: list[str]
