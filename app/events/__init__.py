"""Publishes the ledger's events: the relay from the outbox, replays of history, and the sinks."""
