"""The columns that queries read. The migrations in `schema/` define the tables."""

from typing import Any

from sqlalchemy import BigInteger, Row, Text, Uuid, column, table
from sqlalchemy.dialects.postgresql import ARRAY, JSON, JSONB

AnyRow = Row[*tuple[Any, ...]]

wallets = table(
    "wallets",
    *map(column, ["wallet_id", "version", "updated_at", "employer_id", "kind", "name"]),
    *map(column, ["balances", "cards", "suspense"]),
)

ledger_events = table(
    "ledger_events",
    *map(column, ["wallet_id", "created_at", "type", "amount", "expires_at", "employer_id"]),
    *map(column, ["card_ref", "program_version", "actor", "correlation_id", "external_id"]),
    *map(column, ["original_external_id", "mcc", "merchant_id", "merchant_name", "reason"]),
    *map(column, ["hash", "details", "balances"]),
    column("sequence", BigInteger),
    column("leg_accounts", ARRAY(Text)),
    column("leg_amounts", ARRAY(BigInteger)),
)
events = ledger_events.c

requests = table(
    "requests",
    *map(column, ["wallet_id", "scope", "external_id", "sequence", "due_at"]),
    column("position", JSON),
)

balance_snapshots = table(
    "balance_snapshots", *map(column, ["wallet_id", "version", "updated_at", "balances"])
)
archived_months = table("archived_months", column("ends_at"))


employee_directory = table(
    "employee_directory",
    column("employer_id"),
    column("wallet_id", Uuid),
    column("cpf", Text),
    column("name"),
    column("external_id"),
)

programs = table("programs", column("program_version"), column("actor"), column("rules", JSONB))
benefit_groups = table(
    "benefit_groups", *map(column, ["program_version", "pocket", "name", "position"])
)
benefit_mcc_configs = table(
    "benefit_mcc_configs", *map(column, ["program_version", "mcc", "pockets"])
)
