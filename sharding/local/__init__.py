"""A PostgreSQL server or a Citus cluster on this machine, for development and tests."""
