"""The manual's examples run, its lists are whole, and its links lead somewhere."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from psycopg.conninfo import make_conninfo

from app.cards.purchases.declines import DECLINES
from app.platform.settings import Environment
from tests.support.clusters import rows

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
MARK = "--- end of block ---"


def shortened(answer, shown):
    """The part of the answer that has the shape of `shown`."""
    if isinstance(shown, dict):
        return {key: shortened(answer[key], part) for key, part in shown.items()}
    if isinstance(shown, list):
        return [shortened(*pair) for pair in zip(answer, shown, strict=True)]
    return answer


def test_the_integrators_guide(deploy, servers):
    deployment = deploy(servers)
    deployment.start("worker")
    text = (DOCS / "integrating.md").read_text()
    examples = re.findall(r"```sh\n(.*?)```\n(?:\n```json\n(.*?)```)?", text, re.DOTALL)
    environment = deployment.environment | {
        "BOLSO_API_URL": deployment.start_api().url,
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "*",
    }
    script = "".join(f"{commands}echo {MARK}\n" for commands, _ in examples)
    run = subprocess.run(
        ["sh", "-ec", script], env=environment, capture_output=True, text=True, timeout=120
    )
    assert (run.returncode, run.stderr) == (0, "")
    assert len(examples) > 10
    for (commands, shown), output in zip(examples, run.stdout.split(MARK), strict=False):
        answers = json.loads("[" + re.sub(r"}\s*{", "},{", output) + "]")
        if shown:
            assert shortened(answers.pop(), json.loads(shown)) == json.loads(shown), commands
        assert not [answer for answer in answers if "code" in answer], commands


def test_the_reference_has_every_setting_and_decline():
    text = (DOCS / "reference.md").read_text()
    modules = [
        importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for path in ROOT.glob("app/**/*.py")
        if re.search(r"^class \w+Settings\(", path.read_text(), re.MULTILINE)
    ]
    models = [
        m
        for module in modules
        for m in vars(module).values()
        if isinstance(m, type) and issubclass(m, Environment)
    ]
    wanted = [f"`BOLSO_{name.upper()}`" for model in models for name in model.model_fields]
    wanted += [f"`{code}` | {d.problem.response_code}" for code, d in DECLINES.items()]
    assert [words for words in wanted if words not in text] == []


def test_the_schema_page_has_every_table_and_view(postgres_api):
    text = (DOCS / "schema.md").read_text()
    names = postgres_api.deployment.database.rows("""
        SELECT relname FROM pg_class
        WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p', 'v')
            AND NOT relispartition
    """)
    assert [name for (name,) in names if f"`{name}`" not in text] == []


def test_the_schema_pages_auditor_sees_all_shards(api):
    database = api.deployment.database
    api.buy(api.holder(meal=500).card, 300, merchant_id="audited")
    text = (DOCS / "schema.md").read_text()
    text = text.replace("bolso_reader", database.value("SELECT reader_role FROM ledger"))
    query, login, on_citus = re.findall(r"```sql\n(.*?)```", text, re.DOTALL)
    for statement in (login + on_citus * database.is_citus).splitlines():
        database.rows(statement)
    try:
        url = make_conninfo(database.admin_url, user="audit", password="choose-one")
        assert ("merchant:audited:payable", 300) in rows(url, query)
    finally:
        database.rows("DROP ROLE audit")
        if database.is_citus:
            database.rows("DELETE FROM pg_dist_authinfo WHERE rolename = 'audit'")


def leads_somewhere(page, link):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not (target.exists() and anchor):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere_and_the_readme_has_every_page():
    readme, pages = ROOT / "README.md", sorted(DOCS.glob("*.md"))
    broken = [
        (page.name, link)
        for page in (readme, *pages)
        for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())
        if not leads_somewhere(page, link)
    ]
    assert broken == []
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []
