"""The planner's arithmetic, on costs that are easy to follow by hand."""

import pytest
from msgspec.structs import replace

from loadtests.harness.meters import Part
from loadtests.harness.percentiles import Histogram, Percentiles
from loadtests.planner.capacity import Search, next_rate
from loadtests.planner.model import Cost, CostPoint, Model, Topology, name_bottleneck
from loadtests.planner.sizing import Demand, Footprint, size
from loadtests.runs.page import other_programs_note
from loadtests.runs.report import PartLoad, StorageCost
from loadtests.scenarios import Suite

ONE = Topology(1, 32, worker_cores=0.5, api_processes=1, coordinator_cores=1, machine_cores=None)
FULL = CostPoint(800, {"api": Cost(0, 100), "worker": Cost(0, 500), "coordinator": Cost(0.01, 0)})
MODEL = Model(ONE, [FULL], usable=0.8)
FOOTPRINT = Footprint(1.25, StorageCost(1000, 400, 500), 2000, max_connections=300)
DEMAND = Demand(
    cardholders=None,
    peak_rate=16_000,
    purchases_per_day=1,
    peak_factor=10,
    headroom=0.5,
    retention_months=12,
    node_cores=8,
    node_disk_gb=1_000_000,
)


@pytest.mark.parametrize(
    ("change", "rate"),
    [
        ({}, 800),
        ({"workers": 4}, 3200),
        # The fullest of three has 11 of the 32 shards.
        ({"workers": 3}, 800 * 32 / 11),
        # One API process is full, and then two are not.
        ({"workers": 16}, 8000),
        ({"workers": 16, "api_processes": 2}, 12_800),
        # One API process keeps only one of a worker's cores busy.
        ({"worker_cores": 8}, 1600),
    ],
)
def test_the_first_part_to_fill_sets_the_prediction(change, rate):
    assert MODEL.predict(replace(ONE, **change)) == pytest.approx(rate)


def test_quiet_queues_take_the_costs_of_small_batches():
    slow = CostPoint(50, {"api": Cost(0, 1000), "worker": Cost(0, 2000)})
    model = replace(MODEL, points=[slow, FULL])
    assert size(replace(DEMAND, peak_rate=320), model, FOOTPRINT).costs_from_rate == 800
    on_small_disks = size(replace(DEMAND, node_disk_gb=1000), model, FOOTPRINT)
    assert (on_small_disks.costs_from_rate, on_small_disks.api_processes) == (50, 50)
    assert (on_small_disks.workers, on_small_disks.shards) == (127, 512)
    assert on_small_disks.fixed_limits[0].what == "Connections"
    assert on_small_disks.fixed_limits[0].ratio > 1


def test_a_sizing_leaves_its_headroom_and_keeps_its_history():
    sizing = size(DEMAND, MODEL, FOOTPRINT)
    # 20,000 requests a second, twice over, on cores that are 80% usable.
    assert (sizing.workers, sizing.api_processes, sizing.shards) == (4, 7, 32)
    assert sizing.cardholders == 1600 * 86_400
    assert sizing.disk_gb == pytest.approx(2 * (2000 * 86_400 * 365.25 / 1e6 + 69.12), abs=1)
    built = Topology(sizing.workers, sizing.shards, 8, sizing.api_processes, 8, None)
    assert MODEL.predict(built) >= 40_000 > MODEL.predict(replace(built, workers=3))
    by_people = size(replace(DEMAND, peak_rate=None, cardholders=8_640_000), MODEL, FOOTPRINT)
    assert by_people.peak_purchases_per_second == pytest.approx(1000, abs=1)


def test_a_report_says_when_other_programs_shared_the_databases_machine():
    def loads(machine, local=True):
        used = {
            Part("API 1", "api", 1): 0.5,
            Part("Worker", "worker", 4, local): 0.5,
            Part("This machine", "machine", 4): machine,
        }
        return [PartLoad(part, cores, None, None, []) for part, cores in used.items()]

    assert "used 50% of this machine's CPU" in other_programs_note(loads(3))[0]
    assert other_programs_note(loads(1.2)) == other_programs_note(loads(3, local=False)) == []


def test_the_bottleneck_is_the_fullest_part_or_else_not_cpu():
    assert name_bottleneck(ONE, [FULL]) == "the CPU of the workers, 80% busy"
    assert name_bottleneck(replace(ONE, workers=4), [FULL]).startswith("not CPU")


@pytest.mark.parametrize("limit", [0, 30, 100, 1234, 9999])
def test_the_search_closes_in_on_the_limit(limit):
    search = Search(Suite.STEADY, 100, 5000, 0.05, 10, 150, 0, 1)
    passed = missed = None
    while rate := next_rate(search, passed, missed):
        passed, missed = (rate, missed) if rate <= limit else (passed, rate)
    assert min(limit, 5000) / 1.05 <= (passed or 0) <= min(limit, 5000)


def test_a_histogram_is_at_most_one_percent_above_the_exact_figure():
    seconds, histogram = [n**2 / 1e6 for n in range(1, 3000)], Histogram()
    for each in seconds:
        histogram.add(each)
    exact = Percentiles.of(seconds)
    assert exact.p50_ms <= histogram.at(50) <= exact.p50_ms * 1.0101
    assert exact.p99_ms <= histogram.at(99) <= exact.p99_ms * 1.0101
    assert Histogram().at(99) is None
