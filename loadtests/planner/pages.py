"""The pages of `capacity` and `scale-out`."""

from operator import attrgetter

from loadtests.harness.meters import Role
from loadtests.planner.capacity import CapacityReport, Measured, SearchStep
from loadtests.planner.model import Prediction
from loadtests.planner.scale_out import ScaleOutReport, database_name
from loadtests.planner.sizing import Sizing
from loadtests.reports.page import Chart, Line, Page, Section, counted, figure
from loadtests.runs.page import describe, other_programs_note, run_charts

PARTS: dict[Role, str] = {
    "api": "API",
    "worker": "Workers",
    "coordinator": "Coordinator",
    "jobs": "Background jobs",
}
PEAK_HEADINGS = (
    *("Database", "A second", "Of 1 worker", "Of plain"),
    *("DB µs", "API µs", "Coordinator", "Runs"),
)
OFFERED = "Offered requests a second"
# Tables and indexes grow by whole pages, so fewer rows than this give only a rough size.
ROWS_FOR_BYTES = 5_000


def capacity_page(report: CapacityReport) -> Page:
    measured, search = report.measured, report.measured.search
    summary = [
        f"Measured: {'' if measured.found_the_limit else 'at least '}{measured.per_second:,.0f} "
        f"requests a second of the {search.suite} suite, with p99 under {search.p99_ms:g} ms.",
        f"The bottleneck: {measured.bottleneck}.",
        *other_programs_note(measured.best_run.loads),
    ]
    sections = [_steps(measured), _costs(measured)]
    if test := report.prediction:
        sections.append(_predictions([test]))
        summary.append(
            f"The model had predicted {test.predicted:,}, an error of {test.error:+.0%}."
            + " The measured rate is only a lower bound." * (not measured.found_the_limit)
        )
    if sizing := report.projected:
        sections += _sizing(sizing)
        summary.append(
            f"Projected for {sizing.peak_purchases_per_second:,} purchases a second: "
            f"{database_name(sizing.workers)} of {sizing.demand.node_cores} cores, "
            f"{counted(sizing.api_processes, 'API process')}, "
            f"{sizing.shards:,} shards and {sizing.disk_gb:,} GB of disk."
        )
        run = measured.best_run
        if min(run.latency.requests, run.cards) < ROWS_FOR_BYTES:
            summary.append(
                f"The disk is a rough figure, from {run.latency.requests:,} requests and "
                f"{run.cards:,} cards. Measure {ROWS_FOR_BYTES:,} or more of each, with a longer "
                "--duration or more --wallets."
            )
    at_best = run_charts(measured.best_run)
    for chart in at_best:
        chart.title += " (highest rate)"
    return Page(
        "capacity", describe(measured.best_run), summary, sections, _curves(measured) + at_best
    )


def by_rate(steps: list[SearchStep], name: str, field: str) -> Line:
    """Of a rate that was tried twice, it shows the second try."""
    last_tries = {step.rate: step for step in sorted(steps, key=attrgetter("rate"))}
    return Line.of(name, list(last_tries.values()), "rate", field, "both")


def _curves(measured: Measured) -> list[Chart]:
    latencies = [by_rate(measured.steps, name, f"{name}_ms") for name in ("p50", "p99")]
    ends = [0, latencies[0].x[-1]]
    latencies.append(Line("objective", ends, [measured.search.p99_ms] * 2, "dashed"))
    points = measured.model.points if measured.model else []
    rates = [point.per_second for point in points]
    costs = [
        Line(name, rates, [point.costs[role].microseconds for point in points], "both")
        for role, name in PARTS.items()
        if points and all(role in point.costs for point in points)
    ]
    return [
        Chart("Latency by rate", "ms", latencies, OFFERED, logarithmic=True),
        Chart("CPU for each request, by rate", "µs", costs, "Requests a second"),
    ]


def _steps(measured: Measured) -> Section:
    rows = [
        [
            *map(figure, (step.rate, step.per_second, step.p50_ms, step.p99_ms, step.failures)),
            "met" if step.passed else "missed",
            "fell behind" if step.generator_was_the_limit else "kept up",
        ]
        for step in measured.steps
    ]
    headings = ["Offered", "Answered", "p50 ms", "p99 ms", "Failed", "Objective", "Generator"]
    return Section(f"The search, in runs of {measured.search.seconds} s", headings, rows)


def cost_figures(measured: Measured) -> dict[str, float]:
    costs = measured.model.points[-1].costs if measured.model else {}
    return {
        **{f"{name}, µs of CPU": costs[r].microseconds for r, name in PARTS.items() if r in costs},
        "Bytes stored": measured.footprint.stored.per_request,
        "Bytes of WAL": measured.footprint.wal_bytes_per_request,
    }


def _costs(measured: Measured) -> Section:
    footprint, model = measured.footprint, measured.model
    notes = [
        f"A purchase comes with {footprint.requests_per_purchase:.2f} requests in this suite. A "
        f"cardholder's own rows take {footprint.stored.per_cardholder:,.0f} bytes."
    ]
    if model:
        notes.append(f"On {model.topology}. The CPU is what each part used beyond its idle load.")
        if model.topology.coordinator_cores:
            share = model.points[-1].coordinator_share
            notes.append(f"With that load, the coordinator used {share:.1%} of the database's CPU.")
    rows = [[name, figure(value)] for name, value in cost_figures(measured).items()]
    return Section("The cost of a request at the highest rate", ["Cost", "Each"], rows, notes)


def _predictions(predictions: list[Prediction]) -> Section:
    rows = [
        [str(test.topology), f"{test.predicted:,}", f"{test.measured:,}", f"{test.error:+.1%}"]
        for test in predictions
    ]
    notes = [f"The model knew only the costs on {predictions[0].learned_from}."]
    return Section("The model's error", ["Topology", "Predicted", "Measured", "Error"], rows, notes)


def _sizing(sizing: Sizing) -> list[Section]:
    demand, (least_wal, most_wal) = sizing.demand, sizing.wal_mb_per_second
    figures = {
        "Cardholders": sizing.cardholders,
        "Purchases a second, at the peak": sizing.peak_purchases_per_second,
        "Requests a second, at the peak": sizing.peak_requests_per_second,
        f"Workers of {demand.node_cores} cores and {demand.node_disk_gb:,} GB": sizing.workers,
        "Workers that CPU alone needs": sizing.workers_for_cpu,
        "Workers that disk alone needs": sizing.workers_for_disk,
        "API processes, of one core": sizing.api_processes,
        "Processes of bolso worker": sizing.job_processes,
        "Shards": sizing.shards,
        "Connections to each node, at most": sizing.connections_per_node,
        f"GB of disk for {demand.retention_months} months": sizing.disk_gb,
        "GB on each worker": sizing.disk_gb_per_worker,
        "GB more for each later year, of external ids": sizing.further_gb_per_year,
    }
    rows = [[name, f"{value:,}"] for name, value in figures.items()]
    rows.append(["MB of WAL a second, on each worker", f"{least_wal:,} to {most_wal:,}"])
    assumed = (
        f"It assumes {demand.purchases_per_day:g} purchases a day for each cardholder, a peak of "
        f"{demand.peak_factor:g} times the average, and {demand.headroom:.0%} of CPU and disk left "
        f"free. It uses the costs measured at {sizing.costs_from_rate:,.0f} a second, where "
        "batches had the most similar size. Standbys and backups are extra."
    )
    worst = sizing.fixed_limits[0]
    first = f"First to break: {worst.what}." if worst.ratio > 1 else "No fixed limit is reached."
    fixed_limits = [
        f"{s.what}, at {s.ratio:.0%} of the limit. {s.detail}" for s in sizing.fixed_limits
    ]
    return [
        Section("The cluster", ["What", "Needed"], rows, [assumed], "projection"),
        Section(
            "What would break", notes=[first, *fixed_limits, *sizing.cautions], basis="projection"
        ),
    ]


def scale_out_page(report: ScaleOutReport) -> Page:
    plain, *clusters = report.peaks
    last, pays = report.peaks[-1], report.citus_pays_from
    one = f"{last.over_one_worker:.2f} times one worker, and " if last.over_one_worker else ""
    approvals = sum(peak.approvals_checked for peak in report.peaks)
    winner = database_name(pays or 0)
    summary = [
        f"{last.per_second:,} purchases a second on {database_name(last.workers)}: {one}"
        f"{last.over_plain:.2f} times one plain PostgreSQL. The coordinator used "
        f"{last.coordinator_share:.1%} of the database's CPU.",
        f"Of the sizes that were run, the first to beat one plain PostgreSQL is {winner}."
        if pays
        else "No size that was run beat one plain PostgreSQL.",
        f"The books are right, and have all {approvals:,} approvals.",
    ]
    rows = [
        [
            database_name(peak.workers),
            f"{peak.per_second:,}",
            *(figure(ratio, 2) for ratio in (peak.over_one_worker, peak.over_plain)),
            *(figure(peak.point.costs[role].microseconds) for role in ("worker", "api")),
            f"{peak.coordinator_share:.1%}" if peak.workers else "",
            " ".join(f"{rate:,}" for rate in peak.runs),
        ]
        for peak in report.peaks
    ]
    notes = [f"The bottleneck of {database_name(p.workers)}: {p.bottleneck}." for p in report.peaks]
    sections = [Section("Peak rates", PEAK_HEADINGS, rows, notes)]
    if report.predictions:
        sections.append(_predictions(report.predictions))
    subtitle = (
        f"{last.engine}, {report.cores:g} of a core for each worker, {report.wallets:,} cards, "
        f"runs of {report.seconds} s, {report.started_at:%Y-%m-%d %H:%M} UTC"
    )
    counts = [peak.workers for peak in clusters]
    lines = [scale_curve(report, "Citus")]
    lines.append(Line("one plain PostgreSQL", [0, last.workers], [plain.per_second] * 2, "dashed"))
    if tests := report.predictions:
        lines.append(Line("predicted", counts[1:], [test.predicted for test in tests], "points"))
    loads = [
        Line(name, counts, [round(peak.point.cores(role), 3) for peak in clusters], "both")
        for role, name in PARTS.items()
    ]
    charts = [
        Chart("Peak rate", "Purchases a second", lines, "Workers"),
        Chart("CPU at the peak", "Cores", loads, "Workers"),
    ]
    return Page("scale-out", subtitle, summary, sections, charts)


def scale_curve(report: ScaleOutReport, name: str) -> Line:
    return Line.of(name, report.peaks[1:], "workers", "per_second", "both")
