import json
import subprocess

from tests.support.deployment import BOLSO


def test_the_back_office_benchmark_closes_and_verifies_the_history_that_it_made():
    sizes = ("--credits=50", "--events=60000", "--days=2", "--workers=0", "--no-loaded")
    done = subprocess.run(
        [*BOLSO, "load", "books", *sizes, "--json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    # With the small days, 7 events for each seeded wallet, and the employer's 3.
    events = 60_000 + 2_000 + 70 + 3
    jobs = {job["name"]: job["size"] for job in report["jobs"]}
    assert jobs == {"close-day": 60_000, "verify": events, "fund": 50}
    assert list(report["balance_ms"]) == ["1", "2"]
