"""`bolso load run`: a suite in headless Locust, which stays out of this process."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from loadtests.harness.errors import BenchmarkError
from loadtests.reports.files import new_name, prepare_folder, read_report, require_extra
from loadtests.runs.result import RunReport
from loadtests.scenarios import Suite
from sharding.local.ports import HOST, free_port


def locustfile(suite: Suite) -> Path:
    return Path(__file__).parents[1] / "suites" / f"{suite.name.lower()}.py"


def run_suite(
    suite: Suite, out: Path, generators: int, *, audit: bool = True, **options: float | None
) -> tuple[RunReport, Path]:
    """`options` are those of the locustfile. Returns the report, and its HTML file."""
    require_extra("locust")
    prepare_folder(out)
    name = new_name(suite)
    command = [
        *(sys.executable, "-m", "locust", f"--locustfile={locustfile(suite)}"),
        *("--headless", "--only-summary", "--skip-log-setup"),
        # Or a locust.conf or LOCUST_HOST would say where the load goes.
        f"--host={os.environ.get('BOLSO_API_URL', '')}",
        *(f"--out={out}", f"--report-name={name}", *([] if audit else ["--no-audit"])),
        *(f"--{key.replace('_', '-')}={v}" for key, v in options.items() if v is not None),
    ]
    if generators > 1:
        port = free_port()
        command += [f"--processes={generators}", f"--master-bind-host={HOST}"]
        command += [f"--master-bind-port={port}", f"--master-port={port}"]
    path = out / f"{name}.json"
    # In a session of its own, so that it gets one signal, from us, and its workers none.
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=sys.stderr, start_new_session=True
    ) as locust:
        try:
            locust.wait()
        except KeyboardInterrupt:
            locust.send_signal(signal.SIGTERM)
            locust.wait()
            if path.exists():
                print(f"Stopped. The report so far is {path.with_suffix('.html')}", file=sys.stderr)
            raise
    if not path.exists():
        raise BenchmarkError(f"The {suite} suite ended with no report.")
    return read_report(path, RunReport, "a run"), path.with_suffix(".html")
