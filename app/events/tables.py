"""The tables of the outbox, the sinks and the relays, with the columns that queries read."""

from sqlalchemy import DateTime, Uuid, column, table

outbox = table(
    "outbox",
    *map(column, ["wallet_id", "sequence", "created_at", "sink", "attempts", "refusal"]),
    column("retry_at"),
)
sinks = table(
    "sinks", *map(column, ["sink", "registered_at", "removed_at", "name", "kind", "target"])
)
relays = table(
    "relays", column("relay", Uuid), column("seen_at", DateTime), column("sink"), column("trouble")
)
