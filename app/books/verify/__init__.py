"""Replays events to check the stored state, rebuilds that state, and takes snapshots of it."""
