"""Finds and finishes what two wallets disagree on, after one node lost more than another."""
