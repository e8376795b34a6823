import re
import subprocess
import sys

HEAVY = ("psycopg", "sqlalchemy", "httpx", "locust", "app.ledger")


def test_the_planning_commands_come_first_and_nothing_heavy_is_imported():
    command = [sys.executable, "-X", "importtime", "-m", "bolso", "load", "--help"]
    done = subprocess.run(command, capture_output=True, text=True)
    _, planning, testing = re.split(r"Commands that .*", done.stdout)
    assert re.findall(r"^  (\S+)", planning, re.M) == ["capacity", "seed", "run", "scale-out"]
    assert {"compare", "breadth", "faults"} < set(re.findall(r"^  (\S+)", testing, re.M))
    assert [name for name in HEAVY if name in done.stderr] == []
