"""Spending limits, fraud rules, and the issuer's own fraud service."""
