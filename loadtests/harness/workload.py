"""The purchases that every generator sends, and what it remembers of the answers."""

import json
import random
import secrets
from dataclasses import dataclass, field
from itertools import accumulate

from pydantic import HttpUrl

from app.platform.identity.callers import Role
from loadtests.harness.client import load_token

MERCHANTS = 1_000
MERCHANT_SKEW = 1.1
# Merchant k is picked in proportion to 1 / k^skew.
MERCHANT_CUMULATIVE_WEIGHTS = list(accumulate(k**-MERCHANT_SKEW for k in range(1, MERCHANTS + 1)))
# The amount is so small that one wallet can take all the load for hours.
CENTAVOS = 1
UNAFFORDABLE = 10**12


@dataclass
class Tally:
    """What a generator was told in one run. Purchase N has the external id `<run>-N`."""

    run: str = field(default_factory=lambda: secrets.token_hex(6))
    approved: int = 0
    # These got no definite answer, so the ledger may have them or not.
    unanswered: list[str] = field(default_factory=list)


def pick_merchant() -> int:
    return random.choices(range(1, MERCHANTS + 1), cum_weights=MERCHANT_CUMULATIVE_WEIGHTS)[0]


def purchase_template(api: HttpUrl, company: str, tally: Tally) -> tuple[str, str]:
    """Returns format strings for a request's head and body, which suit both Lua and Python.

    The head takes (purchase, body length), and the body (purchase, card, merchant). The API
    echoes the correlation id, which tells a generator what an answer is for.
    """
    token = load_token(Role.PROCESSOR, "load-processor")
    head = [
        "POST /v1/authorizations HTTP/1.1",
        f"Host: {api.host}:{api.port}",
        f"Authorization: Bearer {token}",
        f"X-Correlation-ID: {tally.run}-%d",
        "Content-Type: application/json",
        "Content-Length: %d",
    ]
    body = {
        "external_id": f"{tally.run}-%d",
        "card_token": f"{company}-%d",
        "amount": CENTAVOS,
        "mcc": "5812",
        "merchant_id": "merchant-%d",
    }
    return "\r\n".join([*head, "", ""]), json.dumps(body)
