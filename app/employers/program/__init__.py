"""Reads and replaces the program: pockets, merchant categories, limits, fraud rules and fees."""
