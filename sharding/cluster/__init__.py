"""Tools for a DBA: inspect, check, change, back up and restore a Citus cluster."""
