"""Receives employers' large request bodies, and queues them fairly."""
