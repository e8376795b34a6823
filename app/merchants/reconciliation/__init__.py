"""Compares a processor's clearing file with the ledger."""
