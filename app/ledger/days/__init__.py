"""Business days: sealing them against late events, and their totals."""
