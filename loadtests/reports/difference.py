"""`bolso load compare BEFORE AFTER`: two reports of one kind, side by side."""

from pathlib import Path

from msgspec import Struct

from loadtests.harness.errors import BenchmarkError
from loadtests.planner.capacity import CapacityReport
from loadtests.planner.scale_out import ScaleOutReport, peak_name
from loadtests.reports.files import read_report
from loadtests.reports.page import Chart, Line, Page, Section, figure
from loadtests.reports.planner import OFFERED, by_rate, cost_figures, scale_curve
from loadtests.reports.run import describe, over_time
from loadtests.runs.result import RunReport

Report = RunReport | CapacityReport | ScaleOutReport


class Change(Struct):
    before: float | None
    after: float | None
    # After over before.
    ratio: float | None


class Difference(Struct, tag="difference"):
    before: str
    after: str
    # The settings that were not the same for both.
    unlike: list[str]
    figures: dict[str, Change]


class _Side(Struct):
    about: str
    settings: dict[str, object]
    figures: dict[str, float]
    charts: list[Chart]


def compare_reports(*paths: Path) -> tuple[Difference, Page]:
    reports = [read_report(path, Report, "a run, `capacity` or `scale-out`") for path in paths]
    if len({type(report) for report in reports}) > 1:
        raise BenchmarkError("Only two reports of the same command can be compared.")
    old, new = map(_side, reports, ("before", "after"))
    unlike = [
        f"{name} was {value} before, and {new.settings[name]} after"
        for name, value in old.settings.items()
        if value != new.settings[name]
    ]
    figures = {}
    for name in old.figures | new.figures:
        before, after = old.figures.get(name), new.figures.get(name)
        ratio = round(after / before, 3) if before and after is not None else None
        figures[name] = Change(before, after, ratio)
    rows = [
        [
            name,
            figure(c.before, 1),
            figure(c.after, 1),
            f"{c.ratio - 1:+.0%}" if c.ratio is not None else "",
        ]
        for name, c in figures.items()
    ]
    for chart, other in zip(old.charts, new.charts, strict=True):
        chart.lines = [*chart.lines, *other.lines]
    summary = [f"Before: {old.about}.", f"After: {new.about}."]
    summary += [f"They are not alike: {words}." for words in unlike]
    section = Section("Figures", ["Figure", "Before", "After", "Change"], rows)
    page = Page("comparison", " and ".join(p.stem for p in paths), summary, [section], old.charts)
    return Difference(paths[0].stem, paths[1].stem, unlike, figures), page


def _side(report: Report, name: str) -> _Side:
    match report:
        case RunReport():
            return _run_side(report, name)
        case CapacityReport(measured=measured):
            curve = by_rate(measured.steps, name, "p99_ms")
            return _Side(
                describe(measured.best_run),
                {"--suite": measured.search.suite, "--p99-ms": measured.search.p99_ms},
                {"Highest rate": measured.per_second, **cost_figures(measured)},
                [Chart("p99 by rate", "ms", [curve], OFFERED, logarithmic=True)],
            )
        case ScaleOutReport():
            return _Side(
                f"{report.started_at:%Y-%m-%d %H:%M} UTC",
                {"--cores": report.cores, "--wallets": report.wallets},
                {f"A second, on {peak_name(p.workers)}": p.per_second for p in report.peaks},
                [Chart("Peak rate", "Purchases a second", [scale_curve(report, name)], "Workers")],
            )


def _run_side(run: RunReport, name: str) -> _Side:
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
    workers = [
        Line(
            f"{name}, {load.part.name}",
            [s.second for s in load.samples],
            [s.cores_used for s in load.samples],
        )
        for load in run.loads
        if load.part.role == "worker"
    ]
    verdict = "passed" if run.passed else "failed"
    if run.generator.was_the_limit:
        verdict += ", and the generator was the limit"
    return _Side(
        f"{describe(run)}. It {verdict}",
        {"the suite": run.brief.suite, "--rate": run.brief.rate, "--duration": run.brief.duration},
        figures,
        [
            Chart("Answers", "Requests a second", [over_time(run, name, "answered")]),
            Chart("CPU of each worker", "Cores", workers),
            *(
                Chart(share, "ms", [over_time(run, name, f"{share}_ms")], logarithmic=True)
                for share in ("p50", "p99")
            ),
        ],
    )
