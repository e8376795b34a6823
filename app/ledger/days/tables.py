"""The columns that the books' queries read."""

from sqlalchemy import column, table

closed_days = table(
    "closed_days", *map(column, ["day", "ends_at", "closed_at", "events", "chains", "digest"])
)
day_totals = table("day_totals", *map(column, ["day", "account", "type", "debits", "credits"]))
closed_totals = table("closed_totals", *map(column, ["account", "type", "debits", "credits"]))
verifications = table("verifications", column("events"), column("faults"))
