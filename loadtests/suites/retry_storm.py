"""A processor whose link is failing: it hangs up on purchases, then repeats or reverses them."""

from loadtests.runs.users import EVERYDAY_MIX, Cardholders


class RetryStorm(Cardholders):
    suite = "retry-storm"
    mix = EVERYDAY_MIX | {"purchase": 28, "repeat": 25, "reversal": 15}
