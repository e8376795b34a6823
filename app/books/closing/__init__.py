"""Closes each business day: proves its totals, and stores them with a digest."""
