"""Saved reports are compared, sized again and drawn. Release 0.2.0 wrote the ones used here."""

import json
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest
from playwright.sync_api import sync_playwright

from app.local.deployment import BOLSO
from loadtests.harness.errors import BenchmarkError
from loadtests.planner.difference import Report, compare_reports
from loadtests.reports.files import read_report
from tests.loadtests.runs import report_in

SAVED = Path(__file__).with_name("reports_0_2_0")
RUN, CAPACITY, SCALE_OUT = (SAVED / f"{name}.json" for name in ("run", "capacity", "scale-out"))
CHROMIUM = shutil.which("chromium")
MARKUP = "</script><img src=x onerror=alert(1)>'"


def load(out, *arguments):
    command = [*BOLSO, "load", *arguments, f"--out={out}"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("path", [RUN, CAPACITY, SCALE_OUT], ids=lambda path: path.stem)
def test_a_saved_report_keeps_its_format_and_equals_itself(path):
    report = read_report(path, Report, "any command")
    assert json.loads(msgspec.json.encode(report)) == json.loads(path.read_text())
    difference, page = compare_reports(path, path)
    assert {change.ratio for change in difference.figures.values()} - {None} == {1}
    assert difference.unlike == []
    assert all(len(chart.lines) >= 2 for chart in page.charts)


@pytest.mark.service
def test_two_reports_of_a_kind_are_compared(tmp_path):
    run = json.loads(RUN.read_text())
    run["latency"]["p99_ms"] *= 2
    run["brief"]["rate"] = 5
    (after := tmp_path / "after.json").write_text(json.dumps(run))
    done = load(tmp_path / "out", "compare", RUN, after)
    assert done.returncode == 0, done.stderr
    difference = report_in(tmp_path / "out")
    assert difference["figures"]["p99 ms"]["ratio"] == 2
    assert difference["unlike"] == ["--rate was 40.0 before, and 5.0 after"]
    assert "Name two reports" in load(tmp_path, "compare", RUN).stderr


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (CAPACITY, "the same command"),
        (SAVED / "none.json", "can't be read"),
        (Path(__file__), "is not the report of"),
    ],
)
def test_what_cannot_be_compared_is_refused(other, words):
    with pytest.raises(BenchmarkError, match=words):
        compare_reports(RUN, other)


@pytest.mark.service
@pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")
def test_a_report_draws_its_charts_with_no_network(tmp_path):
    report = json.loads(CAPACITY.read_text())
    run = report["measured"]["best_run"]
    run["engine"] = run["loads"][0]["part"]["name"] = MARKUP
    (odd := tmp_path / "odd.json").write_text(json.dumps(report))
    options = ("--from", odd, "--predict-from", CAPACITY, "--cardholders=5000000")
    done = load(tmp_path / "out", "capacity", *options)
    assert done.returncode == 0, done.stderr
    [path] = (tmp_path / "out").glob("*.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri(), timeout=120_000)
        page.wait_for_function(
            "document.querySelectorAll('.plot .scatterlayer:has(.trace)').length == 6"
        )
        assert MARKUP in page.locator(".subtitle").inner_text()
        assert MARKUP in page.locator(".legendtext").all_text_contents()
        assert page.locator("section.projection").count() == 2
        assert page.get_by_text("The model's error").count() == 1
    assert (errors, requests) == ([], [path.as_uri()])
