"""Measurements of Bolso itself. Each module is one command of `bolso load`."""
