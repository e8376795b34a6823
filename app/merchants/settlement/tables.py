"""The table of payouts, with the columns that queries read."""

from sqlalchemy import column, table

payouts = table(
    "payouts",
    *map(column, ["settlement_id", "merchant_id", "sequence", "created_at"]),
    *map(column, ["gross", "fee", "net", "pay_by"]),
)
