"""The schema of release 0.3.0."""

from schema.scripts import run_migration

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    run_migration(__file__)
