"""Stores what the code of 0002 would misread, and so stops that code from writing."""

from alembic import context, op

from schema.scripts import run_scripts

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    run_scripts(op.get_bind(), "sql/0003", context.config.attributes["roles"])
