"""Turns a result into a JSON file and an HTML page. It knows no particular kind of result."""
