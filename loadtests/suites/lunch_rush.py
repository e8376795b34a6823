"""The noon peak: from a fifth of the rate up to all of it, and down again."""

import math

from loadtests.runs.users import EVERYDAY_MIX, Cardholders


class LunchRush(Cardholders):
    suite = "lunch-rush"
    # Restaurants charge at once, and people look at their balance in the queue.
    mix = EVERYDAY_MIX | {"purchase": 76, "hold": 2, "capture": 2, "balance": 14, "statement": 1}
    duration = 120

    @staticmethod
    def shape(progress: float) -> float:
        return 0.2 + 0.8 * math.exp(-(((progress - 0.5) / 0.2) ** 2))
