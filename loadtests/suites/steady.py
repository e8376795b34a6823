"""An ordinary hour: purchases, holds and captures, refunds, declines and reads."""

from loadtests.runs.users import Cardholders


class Steady(Cardholders):
    suite = "steady"
