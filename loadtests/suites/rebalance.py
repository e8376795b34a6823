"""Everyday traffic, while a node of BOLSO_SPARE_NODES joins and takes its share of the shards."""

from loadtests.runs.users import Cardholders


class Rebalance(Cardholders):
    suite = "rebalance"
    chore = "rebalance"
    p99_ms = 500
