"""Tells cardholders about their money, from Bolso's webhooks.

    BOLSO_WEBHOOK_SECRET=whsec_... python examples/notifications.py --port 9000

It prints each notification once. A real one would hand the rows of its table to a push service.
"""

import json
import sqlite3
from pathlib import Path
from typing import Annotated, Any

import typer
import uvicorn
from fastapi import FastAPI, Request, Response
from standardwebhooks import Webhook, WebhookVerificationError

MAX_BODY_BYTES = 1_000_000
TEXTS = {
    "bolso.purchase": "Compra de {amount} aprovada em {merchant}.",
    "bolso.hold": "Reserva de {amount} em {merchant}.",
    "bolso.decline": "Compra de {amount} recusada em {merchant}.",
    "bolso.refund": "Estorno de {amount} de {merchant}.",
    "bolso.funding": "Você recebeu {amount} em benefícios.",
}


def reais(centavos: int) -> str:
    return f"R$ {centavos // 100:,}".replace(",", ".") + f",{centavos % 100:02}"


def text_for(event: dict[str, Any]) -> str | None:
    data = event["data"]
    # Only employees are notified. Employers' wallets and unregistered cards have declines too.
    if event["type"] not in TEXTS or data["employer_id"] in (None, data["wallet_id"]):
        return None
    # After a partial approval, less moved than was asked for.
    moved = sum(leg["amount"] for leg in data["legs"] if leg["side"] == "debit")
    return TEXTS[event["type"]].format(
        amount=reais(moved or data["amount"] or 0),
        merchant=data["merchant_name"] or "um estabelecimento",
    )


def main(
    secret: Annotated[str, typer.Option(envvar="BOLSO_WEBHOOK_SECRET")],
    port: int = 9000,
    store: Path = Path("notifications.db"),
) -> None:
    webhook, api = Webhook(secret), FastAPI(openapi_url=None)
    database = sqlite3.connect(store)
    database.execute(
        "CREATE TABLE IF NOT EXISTS notifications (id text PRIMARY KEY, wallet_id text, text text)"
    )

    @api.post("/")
    async def receive(request: Request) -> Response:
        if int(request.headers.get("content-length", MAX_BODY_BYTES)) >= MAX_BODY_BYTES:
            return Response(status_code=413)
        try:
            event = webhook.verify(await request.body(), dict(request.headers))
        except (WebhookVerificationError, ValueError):
            return Response(status_code=401)
        if text := text_for(event):
            # After a restore of the ledger, a new event can have the id of a lost one.
            key = f"{event['id']}:{event['data']['hash']}"
            row = {"id": key, "wallet_id": event["subject"], "text": text}
            # The primary key drops a duplicate. The commit comes before the answer, so nothing is
            # lost.
            with database:
                insert = "INSERT OR IGNORE INTO notifications VALUES (:id, :wallet_id, :text)"
                is_new = database.execute(insert, row).rowcount
            if is_new:
                print(json.dumps(row, ensure_ascii=False), flush=True)
        return Response(status_code=204)

    uvicorn.run(api, host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    typer.run(main)
