"""The ledger: wallets, events, requests, funding orders, directories and the default program."""

from alembic import context, op

from schema.scripts import run_scripts

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_scripts(op.get_bind(), "sql/0001", context.config.attributes["roles"])
