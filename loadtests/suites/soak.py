"""Hours of every kind of traffic, with a bound on how much memory any process may gain."""

from loadtests.runs.users import EVERYDAY_MIX, Cardholders


class Soak(Cardholders):
    suite = "soak"
    mix = EVERYDAY_MIX | {"purchase": 66, "repeat": 1, "reversal": 1}
    duration = 4 * 3600
    max_growth_mb = 200
