"""In a real browser."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from playwright.sync_api import expect as see
from playwright.sync_api import sync_playwright

from tests.app.cards.purchases.script import play
from tests.support.client import Client
from tests.support.clusters import SHARDS

CHROMIUM = shutil.which("chromium")
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")
see.set_options(timeout=30_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, errors, hosts = browser.new_page(), [], set()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: hosts.add(request.url.split("/")[2]))
        yield page
        browser.close()
    assert (errors, len(hosts)) == ([], 1)


def sign_in(page, api, token=None):
    page.goto(f"{api.deployment.api_urls[0]}/console")
    page.get_by_label("token").first.fill(token or api.deployment.token("auditor"))
    page.get_by_role("button", name="Sign in").click()


def look_up(page, what, employer=""):
    page.get_by_label("Wallet id").fill(what)
    page.get_by_label("Employer id").fill(employer)
    page.get_by_role("button", name="Look up").click()


def test_it_shows_nothing_without_the_right_token(page, postgres_api):
    sign_in(page, postgres_api, "wrong")
    see(page.get_by_role("alert")).to_contain_text("token is not valid")
    sign_in(page, postgres_api, postgres_api.deployment.token("processor"))
    see(page.get_by_role("alert")).to_contain_text("needs one of these roles")
    page.get_by_role("button", name="Sign out").click()
    sign_in(page, postgres_api)
    see(page.locator("#summary")).to_contain_text("one plain PostgreSQL")


def test_support_finds_a_wallet_and_why_it_was_declined(page, postgres_api):
    api = postgres_api
    holder = api.give(api.holder(), meal=123_456)
    play(api, holder, ";".join(["buy 1 alone"] * 25 + ["hold 1000"]))
    api.buy(holder.card, 999_999, merchant_name=MARKUP)
    sign_in(page, api)
    page.get_by_role("link", name="Wallets").click()

    for what, employer in [(holder.wallet, ""), (holder.cpf, holder.employer), (holder.card, "")]:
        look_up(page, what, employer)
        meal = (
            page.get_by_role("table", name="Pockets").get_by_role("row").nth(1).get_by_role("cell")
        )
        see(meal).to_have_text(["meal", "R$ 1.224,31", "R$ 10,00", "R$ 0,00"])
    declines = page.get_by_role("table", name="Declines").get_by_role("cell")
    see(declines).to_contain_text(["insufficient funds", MARKUP, "R$ 9.999,99"])
    lines = page.get_by_role("table", name="Statement").locator("tbody tr")
    see(lines).to_have_count(20)
    page.get_by_role("button", name="Older").click()
    see(lines).to_have_count(27)

    for what, words in [
        ("nothing", "no such card"),
        (holder.cpf, "employer's id"),
        ("4111 1111 1111 1111", "card number"),
    ]:
        look_up(page, what)
        see(page.get_by_role("alert")).to_contain_text(words)
        see(page.get_by_role("table")).to_have_count(0)


@pytest.mark.drill
def test_shards_are_drawn_on_their_nodes_and_a_move_shows_while_it_runs(
    page, deploy, citus_servers
):
    deployment = deploy(citus_servers)
    deployment.api_urls = [deployment.start_api().url]
    database = deployment.database
    sign_in(page, Client(deployment))
    tiles = [page.locator(".node").nth(n).locator(".shard:not(.arriving)") for n in (0, 1)]
    see(tiles[0]).to_have_count(SHARDS // 2)

    [(shard, source, target)] = database.rows(
        "SELECT min(shardid), nodeid, nodeid + 1 FROM pg_dist_placement"
        " JOIN pg_dist_node USING (groupid) JOIN pg_dist_shard USING (shardid)"
        " WHERE logicalrelid = 'wallets'::regclass GROUP BY nodeid ORDER BY nodeid LIMIT 1"
    )
    move = f"SELECT citus_move_shard_placement({shard}, {source}, {target})"
    with ThreadPoolExecutor() as threads, psycopg.connect(database.admin_url) as writer:
        # The lock of an open write, which keeps the cutover waiting.
        writer.execute("SELECT lock_shard_metadata(5, ARRAY[%s::bigint])", [shard])
        moved = threads.submit(database.rows, move)
        see(page.locator("#moves")).to_contain_text(f"Shard {shard}, move")
        see(page.locator(".node").nth(1).locator(".arriving")).to_have_count(1)
    moved.result()
    see(tiles[1]).to_have_count(SHARDS // 2 + 1)
    see(page.locator("#moves")).to_be_empty()
