"""A purchase's whole life, through a client that was generated from the OpenAPI document.

docs/integrating.md says how to generate `bolso_client`. Set BOLSO_API_URL, and BOLSO_TOKEN to an
admin's token. A second run moves no money, since every request in it is a repeat.
"""

import os
import sys
import time
from typing import TypeVar

from bolso_client import AuthenticatedClient, models
from bolso_client.api.balances_and_statements import get_balances, get_statement
from bolso_client.api.card_messages import authorize, capture, charge_back, refund, reverse
from bolso_client.api.cards import register_card
from bolso_client.api.employers import create_deposit, create_employer
from bolso_client.api.funding import create_funding_order, get_funding_order
from bolso_client.api.wallets import create_wallet

CARD, MCC, MERCHANT = "tok-life", "5812", "cantina"

Answer = TypeVar("Answer")


def accepted(answer: Answer | models.Problem | None) -> Answer:
    if answer is None or isinstance(answer, models.Problem):
        sys.exit(f"Refused: {answer}")
    return answer


def fund_a_card(client: AuthenticatedClient) -> str:
    company = models.NewEmployer("life", "Exemplo Ltda", "11.222.333/0001-81")
    employer = accepted(create_employer.sync(client=client, body=company)).id
    person = models.NewWallet("staff-1", employer, "Titular", "529.982.247-25")
    wallet = accepted(create_wallet.sync(client=client, body=person)).id
    accepted(register_card.sync(wallet, client=client, body=models.NewCard(CARD)))
    accepted(create_deposit.sync(employer, client=client, body=models.NewDeposit("pix-1", 10_000)))

    january = models.NewOrder("january", [models.Item("meal", 10_000, wallet_id=wallet)])
    order = accepted(create_funding_order.sync(employer, client=client, body=january)).id
    while accepted(get_funding_order.sync(employer, order, client=client)).status == "pending":
        print("Waiting for `bolso worker` to credit the order", file=sys.stderr)
        time.sleep(1)
    return wallet


def open_and_pay_a_tab(client: AuthenticatedClient) -> None:
    hold = models.Authorization("tab", CARD, 3000, MCC, MERCHANT, capture=False)
    approval = accepted(authorize.sync(client=client, body=hold))
    print("held", approval.approved_amount, "from", approval.pockets[0].pocket)

    # After a time-out, send the same request again. It gets the first answer.
    again = authorize.sync_detailed(client=client, body=hold)
    print("replayed", again.headers["Idempotent-Replayed"], "same", again.parsed == approval)

    more = models.Authorization("tab-2", CARD, 1000, MCC, MERCHANT, original_external_id="tab")
    accepted(authorize.sync(client=client, body=more))
    with_tip = models.Capture("tab-paid", CARD, 4400, MCC, MERCHANT, original_external_id="tab")
    accepted(capture.sync(client=client, body=with_tip))

    dessert = models.Refund("tab-refund", CARD, 900, MCC, MERCHANT, original_external_id="tab")
    accepted(refund.sync(client=client, body=dessert))
    dispute = models.Chargeback("tab-dispute", CARD, original_external_id="tab", amount=400)
    accepted(charge_back.sync(client=client, body=dispute))


def abandon_a_sale(client: AuthenticatedClient) -> None:
    coffee = models.Authorization("coffee", CARD, 700, MCC, MERCHANT)
    accepted(authorize.sync(client=client, body=coffee))
    undo = models.Reversal("coffee-undone", CARD, original_external_id="coffee")
    accepted(reverse.sync(client=client, body=undo))


def ask_for_too_much(client: AuthenticatedClient) -> None:
    banquet = models.Authorization("banquet", CARD, 50_000, MCC, MERCHANT)
    answer = authorize.sync(client=client, body=banquet)
    if isinstance(answer, models.Problem):
        print("declined", answer.code, answer.response_code)


def show(client: AuthenticatedClient, wallet: str) -> None:
    for line in reversed(accepted(get_statement.sync(wallet, client=client)).data):
        print(line.type_, line.amount)
    meal = accepted(get_balances.sync(wallet, client=client)).pockets["meal"]
    print("available", meal.available, "held", meal.held)


if __name__ == "__main__":
    with AuthenticatedClient(os.environ["BOLSO_API_URL"], os.environ["BOLSO_TOKEN"]) as bolso:
        funded = fund_a_card(bolso)
        open_and_pay_a_tab(bolso)
        abandon_a_sale(bolso)
        ask_for_too_much(bolso)
        show(bolso, funded)
