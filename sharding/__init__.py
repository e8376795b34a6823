"""The shard map, routing, batching and cluster tools. Nothing here knows about money."""
