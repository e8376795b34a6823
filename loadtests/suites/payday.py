"""Everyday traffic, while large funding orders credit the same wallets."""

from loadtests.runs.users import Cardholders


class Payday(Cardholders):
    suite = "payday"
    chore = "payday"
    p99_ms = 500
