"""The trial balance and the daily report."""
