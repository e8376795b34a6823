"""How a run's requests and readings turn into its figures and its missed objectives."""

import pytest
from msgspec.structs import replace

from loadtests.harness.meters import Part, Reading
from loadtests.runs.messages import RunOptions, Timing, Update
from loadtests.runs.timeline import Timeline

OPTIONS = RunOptions(
    suite="steady",
    rate=10,
    duration=10,
    warm_up=2,
    p99_ms=150,
    max_failures=0.05,
    max_growth_mb=200,
    background=None,
    generators=1,
    out="",
    report_name="",
    audit=True,
    headless=True,
)
API = Part("API 1", "api", cores=1)


def timeline_of(seconds=0.01, failures=0, megabytes_a_second=0, options=OPTIONS):
    """Ten requests a second. Those of the warm-up are slow and fail, which must not count."""
    timeline = Timeline(options)
    timings = [Timing("purchase", n / 10, 0, 5, "503") for n in range(20)]
    timings += [
        Timing("purchase", 2 + n / 10, 0, seconds, "503" if n < failures else None)
        for n in range(100)
    ]
    timeline.add(Update(1, second=12, cpu_seconds=3, timings=timings, is_last=True))
    for second in range(13):
        timeline.add_readings(second, {API: Reading(second / 2, 50 + second * megabytes_a_second)})
    return timeline


@pytest.mark.parametrize(
    ("run", "lasted", "misses"),
    [
        ({"failures": 5, "megabytes_a_second": 22}, 12, []),
        ({"seconds": 0.2}, 12, ["over the objective of 150 ms"]),
        ({"failures": 6}, 12, ["6 of 100 requests failed"]),
        ({"megabytes_a_second": 30}, 12, ["API 1 gained 270 MB"]),
        ({}, 5, ["stopped after 5 seconds"]),
        ({"options": replace(OPTIONS, headless=False)}, 5, []),
        ({"options": replace(OPTIONS, warm_up=60)}, 12, ["No request was made after the warm-up"]),
    ],
)
def test_each_objective_is_judged_after_the_warm_up(run, lasted, misses):
    timeline = timeline_of(**run)
    found = timeline.missed_objectives(lasted, timeline.loads(end=12))
    assert len(found) == len(misses)
    assert all(words in miss for words, miss in zip(misses, found, strict=True))


def test_answers_that_come_after_the_end_do_not_raise_the_rate():
    assert timeline_of().answers_in_time == 100
    assert timeline_of(seconds=3.05).answers_in_time == 70


def test_cpu_is_a_share_of_each_parts_cores():
    timeline = timeline_of()
    api, generator = loads = timeline.loads(end=12)
    assert (api.busy, generator.busy) == (0.5, 0.25)
    assert not timeline.generator_stats(loads).was_the_limit
    timeline.add(Update(1, second=12, unsent=1))
    assert timeline.generator_stats(loads).was_the_limit
