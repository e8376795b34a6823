"""The tables of orders and their pages, with the columns that queries read."""

from sqlalchemy import column, table

funding_orders = table(
    "funding_orders",
    *map(column, ["wallet_id", "order_id", "total", "created_at", "external_id", "actor"]),
    column("correlation_id"),
)
funding_pages = table(
    "funding_pages",
    *map(column, ["wallet_id", "order_id", "first_item", "total", "due_at", "credited_at"]),
    *map(column, ["wallet_ids", "pockets", "amounts", "credited_so_far"]),
)
