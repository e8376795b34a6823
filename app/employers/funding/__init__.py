"""Funding orders: reads one from JSON or a spreadsheet, reserves its total, and credits it."""
