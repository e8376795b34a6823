"""What a DBA does to a Citus cluster: look at it, check it, and change it."""
