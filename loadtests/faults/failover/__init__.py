"""Drills that lose machines, or a whole region, of a cluster under Patroni."""
