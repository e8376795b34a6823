"""Moves old months of events to Parquet files, and restores them."""
