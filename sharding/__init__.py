"""Knows Citus, not money: the shard map, routing, batching and local clusters."""
