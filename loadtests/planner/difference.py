"""`bolso load compare BEFORE AFTER`: two reports of one kind, side by side."""

from pathlib import Path

from msgspec import Struct

from loadtests.harness.errors import BenchmarkError
from loadtests.planner.capacity import CapacityReport
from loadtests.planner.pages import OFFERED, by_rate, cost_figures, scale_curve
from loadtests.planner.scale_out import ScaleOutReport, database_name
from loadtests.reports.files import read_report
from loadtests.reports.page import Chart, Line, Page, Section, figure
from loadtests.runs.page import by_part, describe
from loadtests.runs.report import RunReport

Report = RunReport | CapacityReport | ScaleOutReport


class Change(Struct):
    before: float | None
    after: float | None
    # `after` divided by `before`.
    ratio: float | None


class Difference(Struct, tag="difference"):
    before: str
    after: str
    # The settings that were not the same for both.
    unlike: list[str]
    figures: dict[str, Change]


class _Digest(Struct):
    """What is compared of one report."""

    about: str
    settings: dict[str, object]
    figures: dict[str, float]
    charts: list[Chart]


def compare_reports(*paths: Path) -> tuple[Difference, Page]:
    reports = [read_report(path, Report, "a run, `capacity` or `scale-out`") for path in paths]
    if len({type(report) for report in reports}) > 1:
        raise BenchmarkError("Only two reports of the same command can be compared.")
    old, new = map(_digest, reports, ("before", "after"))
    unlike = [
        f"{name} was {value} before, and {new.settings[name]} after"
        for name, value in old.settings.items()
        if value != new.settings[name]
    ]
    figures, rows = {}, []
    for name in old.figures | new.figures:
        before, after = old.figures.get(name), new.figures.get(name)
        ratio = round(after / before, 3) if before and after is not None else None
        figures[name] = Change(before, after, ratio)
        change = "" if ratio is None else f"{ratio - 1:+.0%}"
        rows.append([name, figure(before, 1), figure(after, 1), change])
    for chart, other in zip(old.charts, new.charts, strict=True):
        chart.lines = [*chart.lines, *other.lines]
    summary = [f"Before: {old.about}.", f"After: {new.about}."]
    summary += [f"They are not alike: {words}." for words in unlike]
    section = Section("Figures", ["Figure", "Before", "After", "Change"], rows)
    page = Page("comparison", " and ".join(p.stem for p in paths), summary, [section], old.charts)
    return Difference(paths[0].stem, paths[1].stem, unlike, figures), page


def _digest(report: Report, name: str) -> _Digest:
    match report:
        case RunReport():
            return _run_digest(report, name)
        case CapacityReport(measured=measured):
            curve = by_rate(measured.steps, name, "p99_ms")
            return _Digest(
                describe(measured.best_run),
                {"--suite": measured.search.suite, "--p99-ms": measured.search.p99_ms},
                {"Highest rate": measured.per_second, **cost_figures(measured)},
                [Chart("p99 by rate", "ms", [curve], OFFERED, logarithmic=True)],
            )
        case ScaleOutReport():
            return _Digest(
                f"{report.started_at:%Y-%m-%d %H:%M} UTC",
                {"--cores": report.cores, "--wallets": report.wallets},
                {f"A second, on {database_name(p.workers)}": p.per_second for p in report.peaks},
                [Chart("Peak rate", "Purchases a second", [scale_curve(report, name)], "Workers")],
            )


def _run_digest(run: RunReport, name: str) -> _Digest:
    figures = {
        "Answers a second": run.per_second,
        "Failures": sum(run.failures.values()),
        "p50 ms": run.latency.p50_ms,
        "p99 ms": run.latency.p99_ms,
        "Slowest ms": run.latency.max_ms,
        **{f"p99 ms, {kind}": of.p99_ms for kind, of in run.kinds.items()},
    }
    for load in run.loads:
        if load.cores_used is not None and run.per_second:
            label = f"µs of CPU for each request, {load.part.role}"
            figures[label] = round(
                figures.get(label, 0) + load.cores_used / run.per_second * 1e6, 1
            )
    workers = by_part([load for load in run.loads if load.part.role == "worker"], "cores_used")
    for line in workers:
        line.name = f"{name}, {line.name}"
    answers, p50, p99 = (
        [Line.of(name, run.timeline, "second", field)] for field in ("answered", "p50_ms", "p99_ms")
    )
    outcome = "passed" if run.passed else "failed"
    if run.generator.was_the_limit:
        outcome += ", and the generator was the limit"
    return _Digest(
        f"{describe(run)}. It {outcome}",
        {
            "the suite": run.options.suite,
            "--rate": run.options.rate,
            "--duration": run.options.duration,
        },
        figures,
        [
            Chart("Answers", "Requests a second", answers),
            Chart("CPU of each worker", "Cores", workers),
            Chart("p50", "ms", p50, logarithmic=True),
            Chart("p99", "ms", p99, logarithmic=True),
        ],
    )
