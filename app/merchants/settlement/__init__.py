"""Merchants' balances and statements, and the settlement runs that pay them."""
