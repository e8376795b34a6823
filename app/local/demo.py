"""What `bolso dev` starts with: one employer, and the cards demo-1 to demo-3."""

import json
import secrets

from app.ledger.running import run_with_services
from app.ledger.services import Services
from app.local.company import Company

NAME = "demo"
EMPLOYEES = range(1, 4)
AMOUNTS = {"meal": 80_000, "food": 60_000, "mobility": 25_000, "health": 15_000, "free": 10_000}


def load_demo(database_url: str) -> None:
    async def load(services: Services) -> None:
        company = Company(services, NAME)
        await company.open()
        await company.enrol(EMPLOYEES)
        await company.fund(EMPLOYEES, AMOUNTS)
        await company.finish_orders()

    run_with_services(load, database_url=database_url)


def sample_purchase() -> str:
    return json.dumps(
        {
            "external_id": f"lunch-{secrets.token_hex(3)}",
            "card_token": f"{NAME}-1",
            "amount": 3590,
            "mcc": "5812",
            "merchant_id": "restaurant-1",
        }
    )
