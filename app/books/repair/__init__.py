"""Finds and fixes disagreements between wallets, after one node lost more writes than another."""
