from tests.support.client import Client, expect
from tests.support.deployment import eventually


def test_a_new_process_knows_the_registered_cards_but_no_stray(deploy, servers):
    deployment = deploy(servers)
    first = Client(deployment, [deployment.start_api().url])
    holders = [first.holder() for _ in range(5)]
    declined = expect(first.buy("stray", 1, external_id="early"), 422)
    expect(first.post(f"/v1/wallets/{holders[0].wallet}/cards", card_token="stray"), 201)

    process = deployment.start_api()
    eventually(lambda: "cards_preloaded" in process.log.read_text())
    second = Client(deployment, [process.url])
    assert second.buy("stray", 1, external_id="early").json() == declined
    deployment.database.rows("DELETE FROM card_directory")
    for holder in holders:
        assert expect(second.get(f"/v1/cards/{holder.card}"), 200)["wallet_id"] == holder.wallet
