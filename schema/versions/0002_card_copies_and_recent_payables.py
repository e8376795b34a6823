"""The schema of release 0.2.0."""

from schema.scripts import run_migration

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_migration(__file__)
